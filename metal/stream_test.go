package metal_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

func TestManyOpsShareACommandBuffer(t *testing.T) {
	r := newRig(t, simtest.Config{})
	op := r.layer()
	r.sim.Configure(simtest.Config{Execution: simtest.ExecuteNone})
	r.sim.Counters()
	for range 300 {
		r.must(r.stream.Dense(op))
	}
	early := r.sim.Counters()
	r.must(r.wait())
	late := r.sim.Counters()
	assert.Positive(t, early.CommandBuffers, "the GPU should start before the wait")
	assert.LessOrEqual(t, early.CommandBuffers+late.CommandBuffers, 5)
	assert.Equal(t, 300, early.Dispatches+late.Dispatches)

	for range 30_000 {
		r.must(r.stream.Dense(op))
	}
	assert.Less(t, r.sim.LiveObjects()["MTLCommandBuffer"], 64, "with no wait")
}

func TestALongProductIsSpreadOverCommandBuffers(t *testing.T) {
	const rows, cols, tokens = 8192, 4096, 8192 // four times metalplan.MaxWork
	r := newRig(t, simtest.Config{})
	r.sim.Configure(simtest.Config{Execution: simtest.ExecuteNone})
	stack := stackOf(ggml.Q8_0, 1, rows, cols)
	x, err := r.device.Allocate(4 * tokens * cols)
	r.must(err)
	y, err := r.device.Allocate(4 * tokens * rows)
	r.must(err)
	r.sim.Counters()
	weights := r.load(ggml.Blocks{Stack: stack, Data: make([]byte, stack.Bytes())})
	r.must(r.stream.Dense(ggmlcap.Dense{W: weights, X: x, Y: y, Tokens: tokens}), r.wait())
	assert.GreaterOrEqual(t, r.sim.Counters().CommandBuffers, 4)
}

func TestAFailedCommandBufferIsAnErrorOfTheWait(t *testing.T) {
	for site, want := range map[simtest.Site]error{
		simtest.Timeout: ggmlcap.ErrDevice, simtest.OutOfMemory: ggmlcap.ErrOutOfMemory,
		simtest.CommandBuffer: ggmlcap.ErrDevice, simtest.Encoder: ggmlcap.ErrDevice,
	} {
		t.Run(string(site), func(t *testing.T) {
			r := newRig(t, simtest.Config{})
			before, op := r.chainResult(2), r.layer()
			// Of three command buffers, the middle one fails.
			r.sim.Inject(simtest.Failure{Site: site, After: 1, Times: 1})
			for range 60 {
				r.must(r.stream.Dense(op))
			}
			require.ErrorIs(t, r.wait(), want)
			assert.Equal(t, before, r.chainResult(2))
		})
	}
}

func TestAStreamMayChangeThreadsBetweenCalls(t *testing.T) {
	const length = 20
	r := newRig(t, simtest.Config{})
	onNewThread := func(call func() error) {
		done := make(chan error)
		go func() {
			runtime.LockOSThread() // and never unlocked, so the thread ends with the goroutine
			done <- call()
		}()
		r.must(<-done)
	}
	op := r.layer()
	for range length {
		onNewThread(func() error { return r.stream.Dense(op) })
		op = r.after(op)
	}
	onNewThread(r.wait)
	assert.Equal(t, r.chainResult(length), r.read(op.X))
}

func TestBarriersStandOnlyAtHazards(t *testing.T) {
	sim := simtest.New(t, simtest.Config{Checked: true})
	serial, concurrent := openRig(t, sim, ggmlcap.Config{}), openRig(t, sim, ggmlcap.Config{MetalConcurrent: true})
	for name, c := range map[string]struct {
		// Each op names the quarters of one buffer that it reads and writes.
		ops      [][2]uint64
		barriers int
	}{
		"one input, three outputs": {[][2]uint64{{0, 1}, {0, 2}, {0, 3}}, 0},
		"read after write":         {[][2]uint64{{0, 1}, {1, 2}}, 1},
		"write after read":         {[][2]uint64{{0, 1}, {2, 0}}, 1},
		"write after write":        {[][2]uint64{{0, 1}, {2, 1}}, 1},
		"past an unrelated op":     {[][2]uint64{{0, 1}, {0, 2}, {1, 3}}, 1},
		"one barrier serves two":   {[][2]uint64{{0, 1}, {1, 2}, {1, 3}}, 1},
	} {
		run := func(r *rig) (result []float32, barriers int) {
			op, all := r.layer(), r.upload(synth.Gaussian(4*width, 3))
			sim.Counters()
			for _, quarters := range c.ops {
				var xErr, yErr error
				op.X, xErr = all.View(quarters[0]*4*width, 4*width)
				op.Y, yErr = all.View(quarters[1]*4*width, 4*width)
				r.must(xErr, yErr, r.stream.Dense(op))
			}
			r.must(r.wait())
			return r.read(all), sim.Counters().Barriers
		}
		want, barriers := run(serial)
		assert.Zero(t, barriers, name)
		got, barriers := run(concurrent)
		assert.Equal(t, c.barriers, barriers, name)
		assert.Equal(t, want, got, name)
	}
}

// BenchmarkEncode is the whole cost of a cached op, from the public call to the commit, with the stand-in's checks
// of each message. Neighbouring ops share no weights and no activations.
func BenchmarkEncode(b *testing.B) {
	for name, concurrent := range map[string]bool{"serial": false, "concurrent": true} {
		b.Run(name, func(b *testing.B) {
			r := openRig(b, simtest.New(b, simtest.Config{}), ggmlcap.Config{MetalConcurrent: concurrent})
			r.sim.Configure(simtest.Config{Execution: simtest.ExecuteNone})
			// Two types, so that the pipeline changes too.
			ops := [...]ggmlcap.Dense{r.layer(), r.layer()}
			ops[1].W = r.load(synth.Blocks(stackOf(ggml.F16, 1, width, width), 1))
			r.must(r.stream.Dense(ops[0]), r.stream.Dense(ops[1]), r.wait())
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if err := r.stream.Dense(ops[i%len(ops)]); err != nil {
					b.Fatal(err)
				}
			}
			r.must(r.wait())
		})
	}
}
