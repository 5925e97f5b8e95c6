package metal_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/gguftest"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

func (r *rig) mapTensor(tensor gguftest.Tensor) ggml.Blocks {
	r.Helper()
	model, err := ggml.Open(gguftest.File{Tensors: []gguftest.Tensor{gguftest.T("first", ggml.F32, 24), tensor}}.Write(r))
	r.must(err)
	r.Cleanup(func() { r.must(model.Close()) })
	blocks, err := model.Blocks(tensor.Name)
	r.must(err)
	return blocks
}

// checkDense multiplies by blocks, and returns how many views of a file that took.
func (r *rig) checkDense(blocks ggml.Blocks) (views int) {
	r.Helper()
	r.sim.Counters()
	inputs := &reference.Inputs{W: blocks, X: synth.Gaussian(int(blocks.Cols), 1)}
	op := ggmlcap.Dense{W: r.load(blocks), X: r.upload(inputs.X), Y: r.unwritten(blocks.Rows), Tokens: 1}
	r.must(r.stream.Dense(op), r.wait())
	r.judge(request(capability.DenseAuto, blocks.Stack, 1), inputs, op.Y)
	return r.sim.Counters().SharedBuffers
}

func TestMappedWeightsAreNotCopied(t *testing.T) {
	const bufferLength = 256 << 10
	r := newRig(t, simtest.Config{MaxBufferLength: bufferLength})
	assert.Equal(t, 1, r.checkDense(r.mapTensor(gguftest.T("small", ggml.Q8_0, 256, 33))))
	// A part holds 768 of these rows: 1024 would be past the buffer length.
	assert.Equal(t, 4, r.checkDense(r.mapTensor(gguftest.T("large", ggml.Q8_0, 256, 3000))))
}

func TestWeightsThatCannotBeSharedAreCopied(t *testing.T) {
	r := newRig(t, simtest.Config{})
	blocks := r.mapTensor(gguftest.T("w", ggml.Q8_0, 32, 9))
	misaligned, err := blocks.RowRange(1, 8)
	r.must(err)
	assert.Zero(t, r.checkDense(misaligned))

	r.sim.Inject(simtest.Failure{Site: simtest.NoCopyBuffer})
	assert.Zero(t, r.checkDense(blocks))
}

func TestAStrideThatMisalignsBlocksIsClosedUp(t *testing.T) {
	r := newRig(t, simtest.Config{Checked: true})
	stack := stackOf(ggml.Q8_0, 3, 5, 64)
	stack.Stride += 3
	odd := request(capability.ExpertForceMv, stack, 4)
	r.check(odd)
	assert.Equal(t, 3*stack.MatrixBytes(), r.device.Plan(odd).Device.ResidentWeightBytes)
}

func TestResidencySetsAreUsedWhereTheyExist(t *testing.T) {
	for mac, sets := range map[simtest.Device]int{simtest.M1: 0, simtest.Paravirtual: 0, simtest.M4: 1} {
		t.Run(string(mac), func(t *testing.T) {
			r := newRig(t, simtest.Config{Device: mac})
			assert.Equal(t, sets, r.sim.Counters().ResidencySets)

			// A set keeps its buffers alive, so closing one must take it out.
			op := r.layer()
			r.must(r.stream.Dense(op), r.wait())
			live := r.sim.LiveObjects()["MTLBuffer"]
			r.must(op.W.Close())
			assert.Equal(t, live-1, r.sim.LiveObjects()["MTLBuffer"])
		})
	}
	sim := simtest.New(t, simtest.Config{})
	sim.Inject(simtest.Failure{Site: simtest.ResidencySet})
	openRig(t, sim, ggmlcap.Config{}).checkPrompts(halfKernel)
}
