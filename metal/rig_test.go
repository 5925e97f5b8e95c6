package metal_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

// rig is the engine on the stand-in. The conformance suite covers what all backends share; these tests cover the rest.
type rig struct {
	testing.TB
	sim    *simtest.Sim
	device *ggmlcap.Device
	stream *ggmlcap.Stream
}

func newRig(tb testing.TB, mac simtest.Config) *rig {
	tb.Helper()
	return openRig(tb, simtest.New(tb, mac), ggmlcap.Config{})
}

func openRig(tb testing.TB, sim *simtest.Sim, config ggmlcap.Config) *rig {
	tb.Helper()
	config.Backend, config.MetalLibrary = routing.Metal, sim.Path
	device, err := ggmlcap.Open(config)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, device.Close()) })
	stream, err := device.NewStream()
	require.NoError(tb, err)
	return &rig{tb, sim, device, stream}
}

// retarget opens the same Mac again, with a changed target.
func (r *rig) retarget(change func(*routing.Target)) *rig {
	target := r.device.Target()
	change(&target)
	return openRig(r.TB, r.sim, ggmlcap.Config{Target: &target})
}

func (r *rig) must(errs ...error) {
	r.Helper()
	require.NoError(r, errors.Join(errs...))
}

func (r *rig) wait() error { return r.stream.Wait(r.Context()) }

func stackOf(t ggml.Type, matrices, rows, cols uint32) ggml.Stack {
	stack := ggml.Stack{Type: t, Matrices: matrices, Rows: rows, Cols: cols}
	stack.Stride = stack.MatrixBytes()
	return stack
}

func request(entrypoint capability.Entrypoint, stack ggml.Stack, tokens uint32) capability.Request {
	invocation := capability.Invoke(entrypoint, stack, tokens)
	if invocation.Experts > 1 {
		invocation.TopK = 2
	}
	if entrypoint == capability.DensePerm021Bf16 {
		invocation.HeadDim = 32
	}
	return capability.NewRequest(invocation, stack.Type)
}

// check runs a request on seeded inputs, holds it to its plan and the reference, and returns its last kernel and output.
func (r *rig) check(request capability.Request) (kernel string, y []byte) {
	r.Helper()
	runner, err := job.NewRunner(r.device)
	r.must(err)
	done, verdict, err := runner.Check(r.Context(), request, nil, reference.Sample{}, 0)
	r.must(err, verdict.Fault, runner.Close())
	return done.Sent[len(done.Sent)-1].Kernel, done.Tensors[routing.Y].Data
}

func (r *rig) load(blocks ggml.Blocks) *ggmlcap.Weights {
	r.Helper()
	weights, err := r.device.Load(blocks)
	r.must(err)
	return weights
}

func (r *rig) upload(values []float32) ggmlcap.Buffer {
	r.Helper()
	buffer, err := ggmlcap.Upload(r.device, values)
	r.must(err)
	return buffer
}

func (r *rig) unwritten(count uint32) ggmlcap.Buffer {
	return r.upload(slices.Repeat([]float32{float32(math.NaN())}, int(count)))
}

func (r *rig) read(buffer ggmlcap.Buffer) []float32 {
	r.Helper()
	values := make([]float32, buffer.Size()/4)
	r.must(ggmlcap.Read(buffer, values))
	return values
}

// judge holds an output to the reference.
func (r *rig) judge(request capability.Request, inputs *reference.Inputs, y ggmlcap.Buffer) {
	r.Helper()
	product, err := capability.Lower(request)
	r.must(err)
	expected, err := reference.Product(product, inputs, reference.ContractFor(routing.Metal, product.Weights, request.Options), reference.Sample{})
	r.must(err)
	r.must(expected[0].Compare(r.read(y)).Err())
}

const width = 64

// layer is a square one-token product, so that its output can be another's input.
func (r *rig) layer() ggmlcap.Dense {
	weights := r.load(synth.Blocks(stackOf(ggml.Q8_0, 1, width, width), 1))
	return ggmlcap.Dense{W: weights, X: r.upload(synth.Gaussian(width, 2)), Y: r.unwritten(width), Tokens: 1}
}

// after returns a layer that reads the output of another.
func (r *rig) after(op ggmlcap.Dense) ggmlcap.Dense {
	op.X, op.Y = op.Y, r.unwritten(width)
	return op
}

// chainResult is what a chain of layers gives when each is waited for.
func (r *rig) chainResult(length int) []float32 {
	op := r.layer()
	for range length {
		r.must(r.stream.Dense(op), r.wait())
		op = r.after(op)
	}
	return r.read(op.X)
}
