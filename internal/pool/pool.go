// Package pool runs grids of tasks on persistent workers. The caller of Run is a worker too, so a job never
// waits for a thread that another job holds.
package pool

import (
	"sync"
	"sync/atomic"
	"time"
)

// spinTime is how long a thread polls before it sleeps. It spans the gaps between the ops of a decode step,
// each of which can be shorter than waking a thread.
const spinTime = 200 * time.Microsecond

// Pool is a set of workers. It is safe for concurrent use.
type Pool struct {
	helpers []helper
	stopped sync.WaitGroup
}

// helper is a worker other than the caller of Run.
type helper struct {
	// offer is nil when the helper is free, a job until the helper takes it, and then taken.
	offer  atomic.Pointer[Job]
	asleep atomic.Bool
	wake   chan struct{}
	_      [128]byte
}

var taken = new(Job)

// New starts threads-1 helpers.
func New(threads int) *Pool {
	p := &Pool{helpers: make([]helper, threads-1)}
	for i := range p.helpers {
		h := &p.helpers[i]
		h.wake = make(chan struct{}, 1)
		p.stopped.Go(func() { h.serve(i + 1) })
	}
	return p
}

// Close stops the helpers. No job may be running.
func (p *Pool) Close() {
	for i := range p.helpers {
		close(p.helpers[i].wake)
	}
	p.stopped.Wait()
}

func (h *helper) serve(worker int) {
	offered := func() bool { return h.offer.Load() != nil }
	for awake := false; ; {
		if !awake || !spinUntil(offered) {
			h.asleep.Store(true)
			if !offered() {
				if _, open := <-h.wake; !open {
					return
				}
			}
			h.asleep.Store(false)
		}
		awake = true
		if job := h.offer.Load(); job != nil && h.offer.CompareAndSwap(job, taken) {
			job.work(worker)
			h.offer.Store(nil)
			job.leave()
		}
	}
}

// invite offers the job to the helper, unless it has another.
func (h *helper) invite(job *Job) {
	job.members.Add(1)
	if !h.offer.CompareAndSwap(nil, job) {
		job.members.Add(-1)
		return
	}
	if h.asleep.Load() {
		select {
		case h.wake <- struct{}{}:
		default:
		}
	}
}

// withdraw takes back an offer that the helper has not taken.
func (h *helper) withdraw(job *Job) {
	if h.offer.Load() == job && h.offer.CompareAndSwap(job, nil) {
		job.members.Add(-1)
	}
}

func spinUntil(done func() bool) bool {
	for start := time.Now(); time.Since(start) < spinTime; {
		if done() {
			return true
		}
	}
	return false
}
