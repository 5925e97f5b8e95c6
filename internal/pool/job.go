package pool

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
)

var errFault = errors.New("memory could not be read or written; was a mapped file cut short?")

// Task is the body of a parallel loop.
type Task interface {
	// Run does one index. No two calls with the same worker overlap.
	Run(worker, index int)
}

// Job runs one loop at a time on a pool, without allocating.
type Job struct {
	pool    *Pool
	task    Task
	shares  []share
	members atomic.Int32 // the caller, and the helpers that hold an offer or are at work
	done    chan struct{}
	failure atomic.Pointer[error]
}

// share is a worker's own run of indices. Neighbouring indices read neighbouring memory, which the worker
// can therefore prefetch; others take from it only when they have finished theirs.
type share struct {
	next atomic.Int64
	end  int64
	_    [112]byte
}

// NewJob returns an idle job.
func (p *Pool) NewJob() *Job {
	return &Job{pool: p, shares: make([]share, len(p.helpers)+1), done: make(chan struct{}, 1)}
}

// Run calls task for each index below count, on workers numbered below workers, and returns when all are done.
// A panic or memory fault in a task, such as a read of a mapped file that has been cut short, is its error.
func (j *Job) Run(task Task, count, workers int) error {
	workers = min(workers, cap(j.shares))
	j.task, j.shares = task, j.shares[:workers]
	for i := range j.shares {
		j.shares[i].next.Store(int64(count * i / workers))
		j.shares[i].end = int64(count * (i + 1) / workers)
	}
	helpers := j.pool.helpers[:workers-1]
	j.members.Store(1)
	for i := range helpers {
		helpers[i].invite(j)
	}
	j.work(0)
	for i := range helpers {
		helpers[i].withdraw(j)
	}
	if alone := func() bool { return j.members.Load() == 1 }; !alone() {
		spinUntil(alone)
	}
	if j.members.Add(-1) != 0 {
		<-j.done
	}
	j.task = nil // it may hold the caller's memory
	if failure := j.failure.Swap(nil); failure != nil {
		return *failure
	}
	return nil
}

func (j *Job) work(worker int) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			failure := fmt.Errorf("%v", cause)
			if _, isFault := cause.(interface{ Addr() uintptr }); isFault {
				failure = errFault
			}
			j.failure.Store(&failure)
		}
	}()
	for i := range j.shares {
		share := &j.shares[(worker+i)%len(j.shares)]
		for share.next.Load() < share.end {
			if index := share.next.Add(1) - 1; index < share.end {
				j.task.Run(worker, int(index))
			}
		}
	}
}

func (j *Job) leave() {
	if j.members.Add(-1) == 0 {
		j.done <- struct{}{}
	}
}
