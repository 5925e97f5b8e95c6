package metal_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/experts"
	"github.com/ggmlcap/ggmlcap/metal"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

func TestBorrowedCommandBuffersKeepTheStreamsOrder(t *testing.T) {
	for _, sameQueue := range []bool{true, false} {
		r := newRig(t, simtest.Config{})
		caller, queue := metal.NewCaller(t, r.sim.Path), r.stream.Handle()
		if !sameQueue {
			queue = caller.Queue(r.device.Handle())
		}
		commands := caller.CommandBuffer(queue)
		before := r.layer()
		inside := r.after(before)
		behind := r.after(inside)

		r.must(r.stream.Dense(before), r.stream.Borrow(commands))
		r.sim.Counters()
		r.must(r.stream.Dense(inside), r.stream.Flush(), r.stream.Dense(behind))
		require.ErrorIs(t, r.wait(), ggmlcap.ErrBusy)
		assert.Equal(t, simtest.Counters{Dispatches: 1}, r.sim.Counters(), "nothing may be committed ahead of the caller")

		caller.Commit(commands)
		r.must(r.wait())
		assert.Equal(t, r.chainResult(3), r.read(behind.Y))
	}
}

func TestABorrowedCommandBufferReportsItsErrors(t *testing.T) {
	r := newRig(t, simtest.Config{})
	caller, op := metal.NewCaller(t, r.sim.Path), r.layer()
	lend := func(queue func() error) error {
		commands := caller.CommandBuffer(r.stream.Handle())
		r.must(r.stream.Borrow(commands), queue(), r.stream.Flush())
		caller.Commit(commands)
		return r.wait()
	}
	ids, err := ggmlcap.Upload(r.device, []uint32{width})
	r.must(err)
	var badID *experts.IDError
	require.ErrorAs(t, lend(func() error { return r.stream.Gather(ggmlcap.Gather{Table: op.W, IDs: ids, Y: op.Y, Tokens: 1}) }), &badID)

	r.sim.Inject(simtest.Failure{Site: simtest.Timeout, Times: 1})
	require.ErrorIs(t, lend(func() error { return r.stream.Dense(op) }), ggmlcap.ErrDevice)

	early := caller.CommandBuffer(r.stream.Handle())
	r.must(r.stream.Borrow(early), r.stream.Dense(op))
	caller.Commit(early)
	require.ErrorContains(t, r.wait(), "committed before the stream was flushed")
	require.ErrorContains(t, r.stream.Borrow(early), "already committed")
}

func TestImportedObjectsAreChecked(t *testing.T) {
	const private, untracked = 32, 256
	r := newRig(t, simtest.Config{})
	caller, device := metal.NewCaller(t, r.sim.Path), r.device.Handle()
	importError := func(handle uintptr) error {
		_, err := r.device.ImportBuffer(handle, 4*width)
		return err
	}
	require.ErrorContains(t, importError(caller.Buffer(device, 16, 0)), "has 16 bytes")
	require.ErrorContains(t, importError(caller.Buffer(device, 4*width, untracked)), "untracked")
	require.ErrorContains(t, importError(r.stream.Handle()), "no MTLBuffer")
	require.ErrorContains(t, r.stream.Borrow(device), "no MTLCommandBuffer")
	_, err := r.device.ImportStream(device)
	require.ErrorContains(t, err, "no MTLCommandQueue")

	// A private buffer serves between ops, though the host cannot read it.
	first := r.layer()
	first.Y, err = r.device.ImportBuffer(caller.Buffer(device, 4*width, private), 4*width)
	second := r.after(first)
	r.must(err, r.stream.Dense(first), r.stream.Dense(second), r.wait())
	assert.Equal(t, r.chainResult(2), r.read(second.Y))
	require.ErrorContains(t, ggmlcap.Read(first.Y, make([]float32, width)), "shared storage")

	r.sim.Configure(simtest.Config{Device: simtest.M5})
	other := openRig(t, r.sim, ggmlcap.Config{})
	require.ErrorContains(t, importError(caller.Buffer(other.device.Handle(), 4*width, 0)), "another MTLDevice")
}
