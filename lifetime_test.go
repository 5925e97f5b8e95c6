package ggmlcap_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/gguftest"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/routing"
)

func openModel(tb testing.TB) (*ggml.Model, ggml.Blocks) {
	tb.Helper()
	model, err := ggml.Open(gguftest.File{Tensors: []gguftest.Tensor{gguftest.T("w", ggml.Q8_0, cols, rows)}}.Write(tb))
	require.NoError(tb, err)
	blocks, err := model.Blocks("w")
	require.NoError(tb, err)
	return model, blocks
}

func TestClosingWithWorkInFlight(t *testing.T) {
	onEachBackend(t, func(r *rig, _ testdevice.Device) {
		model, blocks := openModel(r)
		op := r.dense()
		r.must(op.W.Close())
		op.W = r.load(blocks)
		want := r.result(op)

		r.must(model.Close())
		op.Y = r.zeros(rows)
		r.must(r.stream.Dense(op))
		r.must(op.W.Close())
		r.must(op.X.Close())
		assert.NotZero(r, r.device.Usage().Weights, "before the wait")
		assert.Equal(r, want, r.read(op.Y))
		assert.Zero(r, r.device.Usage().Weights, "after the wait")

		_, err := r.device.Load(blocks)
		assert.ErrorIs(r, err, ggmlcap.ErrClosed)
	})
}

// Everything is used and closed twice, at once and in any order. Each call works or says ErrClosed.
func TestCloseInAnyOrder(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, device testdevice.Device) {
		for round := range uint64(12) {
			r := newRig(t, device.Open(t))
			op, spare := r.dense(), r.zeros(4)
			recording, err := r.stream.Record(func() error { return r.stream.Dense(op) })
			r.must(errors.Join(err, recording.Replay()))
			calls := []func() error{
				r.device.Close, r.stream.Close, op.W.Close, op.X.Close, op.Y.Close, spare.Close, recording.Close, recording.Replay,
				func() error { return r.stream.Dense(op) },
				func() error { return r.stream.Wait(t.Context()) },
				func() error { return ggmlcap.Write(spare, []float32{1}) },
				func() error { _, err := r.device.Allocate(64); return err },
				func() error { _, err := r.device.Load(someBlocks(1, 1)); return err },
				func() error { _, err := r.device.NewStream(); return err },
			}
			var group sync.WaitGroup
			for _, index := range rand.New(rand.NewPCG(round, 0)).Perm(2 * len(calls)) {
				group.Go(func() {
					if err := calls[index%len(calls)](); err != nil {
						assert.ErrorIs(t, err, ggmlcap.ErrClosed)
					}
				})
				if round%2 == 0 {
					group.Wait()
				}
			}
			group.Wait()
			assert.Zero(t, r.device.Usage())
			for _, call := range calls {
				assert.ErrorIs(t, call(), ggmlcap.ErrClosed)
			}
		}
	})
}

func TestRecordingOutlivesTheWorkspaceThatItsStreamOutgrows(t *testing.T) {
	onEachBackend(t, func(r *rig, _ testdevice.Device) {
		many := 40
		if r.device.Target().Backend == routing.CUDA {
			many = 20_000 // a small product needs no workspace there
		}
		op := r.dense()
		want := r.result(op)
		inner, err := r.stream.Record(func() error { return r.stream.Dense(op) })
		r.must(err)
		outer, err := r.stream.Record(inner.Replay)
		r.must(errors.Join(err, inner.Close()))
		r.result(ggmlcap.Dense{W: op.W, X: r.zeros(many * cols), Y: r.zeros(many * rows), Tokens: uint32(many)})

		var sent int
		r.must(r.stream.Observe(func(routing.Dispatch) { sent++ }))
		r.must(ggmlcap.Write(op.Y, make([]float32, rows)))
		r.must(outer.Replay())
		assert.Equal(r, want, r.read(op.Y))
		assert.Positive(r, sent)

		r.must(op.X.Close())
		assert.ErrorIs(r, outer.Replay(), ggmlcap.ErrClosed)
	})
}

func TestFailedRecordingLeavesTheStreamAsItWas(t *testing.T) {
	r := newRig(t, cpuDevice.Open(t))
	op := r.dense()
	for _, fail := range []func() error{
		func() error { return r.stream.Wait(t.Context()) },
		func() error { _, err := r.stream.Record(func() error { return nil }); return err },
	} {
		_, err := r.stream.Record(func() error { return errors.Join(r.stream.Dense(op), fail()) })
		assert.ErrorIs(t, err, ggmlcap.ErrInvalid)
	}
	assert.Panics(t, func() { _, _ = r.stream.Record(func() error { panic("the caller's") }) })
	assert.Equal(t, make([]float32, rows), r.read(op.Y))
	assert.NotContains(t, r.result(op), float32(0))
	r.must(op.W.Close())
	assert.Zero(t, r.device.Usage().Weights)
}

// footprint is what a leak would grow.
type footprint struct{ heapBytes, goroutines, threads, files, mappings int }

func measureFootprint() footprint {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	files, _ := os.ReadDir("/dev/fd")
	mappings, _ := os.ReadDir("/proc/self/map_files")
	return footprint{int(memory.HeapAlloc), runtime.NumGoroutine(), pprof.Lookup("threadcreate").Count(), len(files), len(mappings)}
}

// staysFlat repeats work, after a tenth as many times to warm up.
func staysFlat(tb testing.TB, times int, work func(i int)) {
	tb.Helper()
	for i := range times / 10 {
		work(i)
	}
	before := measureFootprint()
	for i := range times {
		work(i)
	}
	after := measureFootprint()
	tb.Logf("%d times: from %+v to %+v", times, before, after)
	assert.Less(tb, after.heapBytes-before.heapBytes, 256<<10)
	assert.LessOrEqual(tb, after.goroutines-before.goroutines, 2)
	assert.LessOrEqual(tb, after.threads-before.threads, runtime.GOMAXPROCS(0)+4)
	assert.LessOrEqual(tb, after.files, before.files)
	assert.LessOrEqual(tb, after.mappings-before.mappings, 4)
}

func TestManyOpsLeaveNothingBehind(t *testing.T) {
	onEachBackend(t, func(r *rig, device testdevice.Device) {
		op := r.dense()
		r.result(op)
		usage := r.device.Usage()
		device.RunNoGroups(r)
		staysFlat(r, 100_000, func(i int) {
			r.must(r.stream.Dense(op))
			if i%100 == 99 {
				r.must(r.stream.Wait(r.Context()))
			}
		})
		assert.Equal(r, usage, r.device.Usage())
	})
}

func TestManyOpensLeaveNothingBehind(t *testing.T) {
	onEachBackend(t, func(outer *rig, config testdevice.Device) {
		path := gguftest.File{Tensors: []gguftest.Tensor{gguftest.T("w", ggml.Q8_0, cols, rows)}}.Write(outer)
		cycles := 1000
		if config.Sim != nil && !*hugeFlag {
			cycles = 20 // each open runs the probes
		}
		staysFlat(outer, cycles, func(int) {
			device, err := ggmlcap.Open(config.Config)
			outer.must(err)
			model, err := ggml.Open(path)
			outer.must(err)
			blocks, err := model.Blocks("w")
			outer.must(err)
			r := newRig(outer, device)
			r.must(r.stream.Dense(ggmlcap.Dense{W: r.load(blocks), X: r.zeros(cols), Y: r.zeros(rows), Tokens: 1}))
			r.must(errors.Join(model.Close(), device.Close()))
		})
	})
}
