package ggmlcap_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/routing"
)

// rows and cols are the size of the weights that the tests of this package use.
const rows, cols = 24, 256

var cpuDevice = testdevice.Device{Backend: routing.CPU, Exact: true}

// rig is a device and one stream, with helpers that fail the test on any error.
type rig struct {
	testing.TB
	device *ggmlcap.Device
	stream *ggmlcap.Stream
}

func newRig(tb testing.TB, device *ggmlcap.Device) *rig {
	tb.Helper()
	stream, err := device.NewStream()
	require.NoError(tb, err)
	return &rig{tb, device, stream}
}

func onEachBackend(t *testing.T, test func(*rig, testdevice.Device)) {
	t.Helper()
	testdevice.Each(t, func(t *testing.T, device testdevice.Device) {
		test(newRig(t, device.Open(t)), device)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	require.NoError(r, err)
}

func someBlocks(matrices uint32, seed uint64) ggml.Blocks {
	stack := ggml.Stack{Type: ggml.Q8_0, Rows: rows, Cols: cols, Matrices: matrices}
	stack.Stride = stack.MatrixBytes()
	return synth.Blocks(stack, seed)
}

func (r *rig) load(blocks ggml.Blocks) *ggmlcap.Weights {
	r.Helper()
	weights, err := r.device.Load(blocks)
	r.must(err)
	return weights
}

func upload[T ggmlcap.Element](r *rig, values []T) ggmlcap.Buffer {
	r.Helper()
	buffer, err := ggmlcap.Upload(r.device, values)
	r.must(err)
	return buffer
}

func (r *rig) zeros(count int) ggmlcap.Buffer {
	r.Helper()
	return upload(r, make([]float32, count))
}

func (r *rig) view(buffer ggmlcap.Buffer, offset, size uint64) ggmlcap.Buffer {
	r.Helper()
	view, err := buffer.View(offset, size)
	r.must(err)
	return view
}

// read waits first.
func (r *rig) read(buffer ggmlcap.Buffer) []float32 {
	r.Helper()
	r.must(r.stream.Wait(r.Context()))
	values := make([]float32, buffer.Size()/4)
	r.must(ggmlcap.Read(buffer, values))
	return values
}

// dense returns a valid product of one token.
func (r *rig) dense() ggmlcap.Dense {
	r.Helper()
	return ggmlcap.Dense{W: r.load(someBlocks(1, 1)), X: upload(r, synth.Gaussian(cols, 2)), Y: r.zeros(rows), Tokens: 1}
}

func (r *rig) result(op ggmlcap.Dense) []float32 {
	r.Helper()
	r.must(r.stream.Dense(op))
	return r.read(op.Y)
}
