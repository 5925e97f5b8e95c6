package metal_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

func TestEveryKnobChoiceIsRightAndKeepsBatchInvariance(t *testing.T) {
	const rows = 37
	stack := stackOf(ggml.Q4_K, 1, rows, 2304)
	for _, mac := range []simtest.Device{simtest.M4, simtest.M5} {
		r := newRig(t, simtest.Config{Device: mac})
		target := r.device.Target()
		for _, knob := range capability.Knobs(&target) {
			plans := map[string]bool{}
			for _, choice := range knob.Candidates {
				tuned := r.retarget(func(target *routing.Target) { target.Tuned = map[string]uint32{knob.Name: choice} })
				measured := request(capability.DenseAuto, stack, min(knob.Tokens, 70))
				plans[fmt.Sprint(tuned.device.Plan(measured).Device.Launches)] = true
				tuned.check(measured)
				// A shorter seeded input is the start of a longer one.
				_, alone := tuned.check(request(capability.DenseAuto, stack, 1))
				_, together := tuned.check(request(capability.DenseAuto, stack, 7))
				assert.Equal(t, alone, together[:4*rows], "%s=%d", knob.Name, choice)
			}
			assert.Len(t, plans, len(knob.Candidates), "each choice of %s should change the launches", knob.Name)
		}
	}
}

func TestCutLaunchesGiveTheSameBits(t *testing.T) {
	whole := newRig(t, simtest.Config{})
	cut := whole.retarget(func(target *routing.Target) { target.Limits.Grid = [3]uint32{2, 2, 2} })
	for _, op := range []capability.Request{
		request(capability.DenseBatchedMv, stackOf(ggml.Q8_0, 3, 70, 96), 3),
		request(capability.DenseBatchedMm, stackOf(ggml.Q8_0, 3, 130, 96), 70),
		request(capability.ExpertForceMv, stackOf(ggml.Q8_0, 5, 70, 96), 3),
		request(capability.ExpertPooled, stackOf(ggml.Q8_0, 5, 130, 96), 40),
		request(capability.EmbeddingGather, stackOf(ggml.Q8_0, 1, 9, 4128), 5),
	} {
		_, want := whole.check(op)
		_, got := cut.check(op)
		assert.Equal(t, want, got, op.Invocation.Entrypoint)
		assert.Greater(t, cut.device.Plan(op).Dispatches, 3*whole.device.Plan(op).Dispatches, op.Invocation.Entrypoint)
	}
}

// withLargeRow gives one row of each matrix weights that are far past half's range.
func withLargeRow(stack ggml.Stack, row uint32, seed uint64) ggml.Blocks {
	const largestHalf = 0x7bff
	blocks := synth.Blocks(stack, seed)
	for matrix := range stack.Matrices {
		binary.LittleEndian.PutUint16(blocks.Row(matrix, row), largestHalf)
	}
	return blocks
}

func TestHalfTilesTakeWeightsPastHalfsRange(t *testing.T) {
	const rows, cols, tokens = 37, 512, 70
	for _, mac := range []simtest.Device{simtest.M4, simtest.M5} {
		r := newRig(t, simtest.Config{Device: mac})
		for entrypoint, matrices := range map[capability.Entrypoint]uint32{
			capability.DenseGateUpSiluPair: 1, capability.DenseBatchedMm: 2, capability.ExpertAutoAllocated: 2,
		} {
			stack := stackOf(ggml.Q4_K, matrices, rows, cols)
			op := request(entrypoint, stack, tokens)
			sizes := r.device.Plan(op).Device.Program.Operands
			inputs := &reference.Inputs{W: withLargeRow(stack, 3, 1), X: synth.Gaussian(int(sizes[routing.X]/4), 2)}
			operands := &ggmlcap.Operands{W: r.load(inputs.W)}
			operands.Buffers[routing.X], operands.Buffers[routing.Y] = r.upload(inputs.X), r.unwritten(uint32(sizes[routing.Y]/4))
			switch entrypoint {
			case capability.DenseGateUpSiluPair:
				inputs.W2 = withLargeRow(stack, rows-1, 3)
				operands.W2 = r.load(inputs.W2)
			case capability.ExpertAutoAllocated:
				var err error
				inputs.IDs = synth.IDs(tokens, 2, matrices, 4)
				operands.Buffers[routing.IDs], err = ggmlcap.Upload(r.device, inputs.IDs)
				r.must(err)
			}
			r.must(r.stream.Run(op, operands), r.wait())
			r.judge(op, inputs, operands.Buffers[routing.Y])
		}
	}
}

func TestATokenThatIsNotFiniteSpoilsOnlyItself(t *testing.T) {
	r := newRig(t, simtest.Config{})
	op := r.layer()
	for _, op.Tokens = range []uint32{5, 40} {
		x := synth.Gaussian(int(op.Tokens)*width, 1)
		run := func() [][]float32 {
			op.X, op.Y = r.upload(x), r.upload(make([]float32, len(x)))
			r.must(r.stream.Dense(op), r.wait())
			return slices.Collect(slices.Chunk(r.read(op.Y), width))
		}
		clean := run()
		x[1*width], x[3*width+9] = float32(math.NaN()), float32(math.Inf(1))
		for token, row := range run() {
			if token == 1 || token == 3 {
				assert.False(t, slices.ContainsFunc(row, func(y float32) bool { return math.Abs(float64(y)) <= math.MaxFloat32 }))
			} else {
				assert.Equal(t, clean[token], row)
			}
		}
	}
}

// The GPU reads a subnormal F32 as 0, yet most values under MXFP4's two subnormal scales are normal.
func TestMXFP4KeepsNormalValuesUnderSubnormalScales(t *testing.T) {
	r := newRig(t, simtest.Config{})
	stack := stackOf(ggml.MXFP4, 1, 1, 4*32)
	inputs := &reference.Inputs{W: synth.Blocks(stack, 1), IDs: []uint32{0}}
	for block, exponent := range []byte{0, 1, 2, 250} {
		inputs.W.Data[block*int(ggml.MXFP4.BlockBytes())] = exponent
	}
	op := ggmlcap.Gather{Table: r.load(inputs.W), IDs: r.upload([]float32{0}), Y: r.unwritten(stack.Cols), Tokens: 1}
	r.must(r.stream.Gather(op), r.wait())
	r.judge(request(capability.EmbeddingGather, stack, 1), inputs, op.Y)
}
