package ggmlcap_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/cpu"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/routing"
)

// hooked is the CPU, with a hook that can fail or hold each call.
type hooked struct {
	backend.Device
	before func(call string) error
	// dry drops every launch.
	dry bool
}

type hookedStream struct {
	backend.Stream
	device *hooked
}

func newHookedRig(tb testing.TB) (*rig, *hooked) {
	tb.Helper()
	executor, err := cpu.Open(cpu.Config{})
	require.NoError(tb, err)
	hooks := &hooked{Device: executor, before: func(string) error { return nil }}
	device, err := ggmlcap.OpenOn(hooks)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, device.Close()) })
	return newRig(tb, device), hooks
}

func (h *hooked) failOnce(call string, err error) {
	var mu sync.Mutex
	h.before = func(current string) (failure error) {
		mu.Lock()
		defer mu.Unlock()
		if current == call {
			failure, err = err, nil
		}
		return failure
	}
}

func (h *hooked) Load(blocks ggml.Blocks) (backend.Memory, error) {
	if err := h.before("Load"); err != nil {
		return nil, err
	}
	return h.Device.Load(blocks)
}

func (h *hooked) Allocate(size uint64) (backend.Buffer, error) {
	if err := h.before("Allocate"); err != nil {
		return nil, err
	}
	return h.Device.Allocate(size)
}

func (h *hooked) Prepare(launch *routing.Launch) (backend.Prepared, error) {
	if err := h.before("Prepare"); err != nil {
		return nil, err
	}
	return h.Device.Prepare(launch)
}

func (h *hooked) NewStream() (backend.Stream, error) {
	stream, err := h.Device.NewStream()
	return &hookedStream{stream, h}, err
}

func (s *hookedStream) Send(launch backend.Prepared, spans []backend.Span) error {
	if err := s.device.before("Send"); err != nil || s.device.dry {
		return err
	}
	return s.Stream.Send(launch, spans)
}

func (s *hookedStream) Wait() error {
	if err := s.device.before("Wait"); err != nil {
		return err
	}
	return s.Stream.Wait()
}

func TestDeviceFailuresLeaveTheEngineUsable(t *testing.T) {
	healthy, _ := newHookedRig(t)
	want := healthy.result(healthy.dense())
	for call, failure := range map[string]error{
		"Load": ggmlcap.ErrOutOfMemory, "Allocate": ggmlcap.ErrOutOfMemory, "Prepare": ggmlcap.ErrCompile,
		"Send": ggmlcap.ErrDevice, "Wait": ggmlcap.ErrDevice,
	} {
		t.Run(call, func(t *testing.T) {
			r, hooks := newHookedRig(t)
			op := r.dense()
			hooks.failOnce(call, failure)
			weights, err := r.device.Load(someBlocks(1, 1))
			if err == nil {
				r.must(weights.Close())
				err = r.stream.Dense(op)
			}
			if err == nil {
				err = r.stream.Wait(t.Context())
			}
			require.ErrorIs(t, err, failure)

			assert.Equal(t, want, r.result(op))
			for _, closeIt := range []func() error{op.W.Close, op.X.Close, op.Y.Close, r.stream.Close} {
				r.must(closeIt())
			}
			assert.Zero(t, r.device.Usage())
		})
	}
}

func TestCompilingAhead(t *testing.T) {
	r, hooks := newHookedRig(t)
	op := r.dense()
	request := capability.NewRequest(capability.Invoke(capability.DenseAuto, op.W.Stack(), 1), ggml.Q8_0)
	hooks.failOnce("Prepare", ggmlcap.ErrCompile)
	err := r.device.Prepare(capability.Request{}, request)
	assert.ErrorAs(t, err, new(*routing.Refusal))
	assert.ErrorIs(t, err, ggmlcap.ErrCompile, "it goes on past the refusal")
	r.must(r.device.Prepare(request, request))

	hooks.failOnce("Prepare", ggmlcap.ErrCompile)
	_, err = r.stream.Record(func() error { return r.stream.Dense(op) })
	assert.ErrorIs(t, err, ggmlcap.ErrCompile)
	assert.NotContains(t, r.result(op), float32(0))
}

func TestTooMuchMemoryIsRefused(t *testing.T) {
	onEachBackend(t, func(r *rig, _ testdevice.Device) {
		limits := r.device.Target().Limits
		for _, size := range []uint64{limits.BufferBytes + 1, limits.MemoryBytes + 1, 1<<64 - 1} {
			_, err := r.device.Allocate(size)
			assert.ErrorIs(r, err, ggmlcap.ErrOutOfMemory)
		}
		assert.Zero(r, r.device.Usage())
		assert.NotContains(r, r.result(r.dense()), float32(0))
	})
}

func TestCancelledWaitLosesNothing(t *testing.T) {
	r, hooks := newHookedRig(t)
	op := r.dense()
	want := r.result(op)
	ctx, cancel := context.WithCancel(t.Context())
	finish := make(chan error, 1)
	hooks.before = func(call string) error {
		if call == "Wait" && ctx.Err() == nil {
			cancel()
			return <-finish
		}
		return nil
	}

	r.must(r.stream.Dense(op))
	require.ErrorIs(t, r.stream.Wait(ctx), context.Canceled)
	require.ErrorIs(t, r.stream.Wait(ctx), context.Canceled)
	require.ErrorIs(t, ggmlcap.Read(op.Y, want), ggmlcap.ErrBusy)

	finish <- ggmlcap.ErrDevice
	r.must(r.stream.Dense(op))
	require.ErrorIs(t, r.stream.Wait(t.Context()), ggmlcap.ErrDevice, "the abandoned wait's error")
	assert.Equal(t, want, r.result(op))
}

// A caller may still commit a borrowed command buffer, so nothing that it uses may be freed before then.
func TestUncommittedWorkKeepsItsMemory(t *testing.T) {
	r, hooks := newHookedRig(t)
	op := r.dense()
	r.must(r.stream.Dense(op))
	r.must(op.W.Close())
	for _, call := range []func() error{func() error { return r.stream.Wait(t.Context()) }, r.stream.Close, r.device.Close} {
		hooks.failOnce("Wait", backend.ErrUncommitted)
		require.ErrorIs(t, call(), ggmlcap.ErrBusy)
		assert.NotZero(t, r.device.Usage().Weights)
	}
	assert.NotContains(t, r.read(op.Y), float32(0))
	assert.Zero(t, r.device.Usage().Weights)
}

// BenchmarkQueue is the engine's own cost of a cached op: the executor drops each launch.
func BenchmarkQueue(b *testing.B) {
	r, hooks := newHookedRig(b)
	hooks.dry = true
	dense := r.dense()
	experts := ggmlcap.Experts{
		IDs: r.zeros(2), Tokens: 1, TopK: 2,
		W: r.load(someBlocks(4, 1)), Y: r.zeros(2 * rows),
		X: r.zeros(2 * cols), Slotted: true,
	}
	for name, queue := range map[string]func() error{
		"dense":   func() error { return r.stream.Dense(dense) },
		"experts": func() error { return r.stream.Experts(experts) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := queue(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
