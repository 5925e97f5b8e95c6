package pool

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type taskFunc func(worker, index int)

func (f taskFunc) Run(worker, index int) { f(worker, index) }

func newPool(t *testing.T, threads int) *Pool {
	t.Helper()
	p := New(threads)
	t.Cleanup(p.Close)
	return p
}

func TestJobsSideBySideRunEachIndexOnce(t *testing.T) {
	p := newPool(t, 4)
	var callers sync.WaitGroup
	for range 6 {
		callers.Go(func() {
			job := p.NewJob()
			for round := range 300 {
				visits, busy := make([]int, round%37), make([]atomic.Bool, 1+round%6)
				assert.NoError(t, job.Run(taskFunc(func(worker, index int) {
					assert.False(t, busy[worker].Swap(true))
					visits[index]++
					busy[worker].Store(false)
				}), len(visits), len(busy)))
				for _, count := range visits {
					assert.Equal(t, 1, count)
				}
			}
		})
	}
	callers.Wait()
}

func TestHelpersWakeForWorkAndSleepAfterIt(t *testing.T) {
	const threads = 3
	p := newPool(t, threads)
	job := p.NewJob()
	for range 3 {
		// No task ends until all have begun, so each needs a worker of its own.
		var begun sync.WaitGroup
		begun.Add(threads)
		require.NoError(t, job.Run(taskFunc(func(_, _ int) { begun.Done(); begun.Wait() }), threads, threads))
		for i := range p.helpers {
			require.Eventually(t, p.helpers[i].asleep.Load, 10*time.Second, time.Millisecond)
		}
	}
}

func TestAPanicEndsOnlyItsRun(t *testing.T) {
	job := newPool(t, 2).NewJob()
	require.ErrorContains(t, job.Run(taskFunc(func(_, _ int) { panic("broken") }), 100, 2), "broken")
	require.NoError(t, job.Run(taskFunc(func(_, _ int) {}), 100, 2))
}
