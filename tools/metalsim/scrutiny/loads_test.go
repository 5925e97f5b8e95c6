package scrutiny

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

// scaleBytes lists the ranges of a block that hold scales and minimums, by ggml's block structs.
// Each lane that shares a block needs them. A range is its first byte and its length.
var scaleBytes = map[ggml.Type][][2]int{
	ggml.Q1_0: {{0, 2}}, ggml.Q2_0: {{0, 2}},
	ggml.Q4_0: {{0, 2}}, ggml.Q4_1: {{0, 4}}, ggml.Q5_0: {{0, 2}}, ggml.Q5_1: {{0, 4}}, ggml.Q8_0: {{0, 2}},
	ggml.Q2_K: {{0, 16}, {80, 4}}, ggml.Q3_K: {{96, 14}}, ggml.Q4_K: {{0, 16}}, ggml.Q5_K: {{0, 16}}, ggml.Q6_K: {{192, 18}},
	ggml.TQ1_0: {{52, 2}}, ggml.TQ2_0: {{64, 2}},
	ggml.IQ4_NL: {{0, 2}}, ggml.IQ4_XS: {{0, 8}}, ggml.MXFP4: {{0, 1}}, ggml.NVFP4: {{0, 4}},
	ggml.IQ1_S: {{0, 2}}, ggml.IQ1_M: {{48, 8}},
	ggml.IQ2_XXS: {{0, 2}}, ggml.IQ2_XS: {{0, 2}, {66, 8}}, ggml.IQ2_S: {{0, 2}, {74, 8}},
	ggml.IQ3_XXS: {{0, 2}}, ggml.IQ3_S: {{0, 2}, {106, 4}},
}

// meanLoads averages the counts of the bytes that are no scales.
func meanLoads(t *testing.T, weights ggml.Type, counts []uint32) float64 {
	t.Helper()
	var loads, bytes float64
	for i, count := range counts {
		offset := i % int(weights.BlockBytes())
		if slices.ContainsFunc(scaleBytes[weights], func(scales [2]int) bool { return offset >= scales[0] && offset < scales[0]+scales[1] }) {
			continue
		}
		if count == 0 {
			t.Fatalf("byte %d was never loaded", i)
		}
		loads, bytes = loads+float64(count), bytes+1
	}
	return loads / bytes
}

func closing[T interface{ Close() error }](t *testing.T) func(T, error) T {
	t.Helper()
	return func(resource T, err error) T {
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, resource.Close()) })
		return resource
	}
}

func TestEachWeightByteIsLoadedOnce(t *testing.T) {
	// 201 rows leave a ragged last threadgroup, whose spare rows load the last row again.
	const rows, cols, limit = 201, 1024, 1.1
	types := []ggml.Type{ggml.Q4_K, ggml.Q8_0}
	if *thorough {
		types = ggml.WeightTypes()
	}
	sim := simtest.New(t, simtest.Config{Checked: true})
	device := closing[*ggmlcap.Device](t)(ggmlcap.Open(metalConfig(sim)))
	for _, weights := range types {
		t.Run(weights.String(), func(t *testing.T) {
			t.Parallel()
			stream := closing[*ggmlcap.Stream](t)(device.NewStream())
			x := closing[ggmlcap.Buffer](t)(ggmlcap.Upload(device, synth.Gaussian(routing.MaxWidth*cols, 3)))
			y := closing[ggmlcap.Buffer](t)(device.Allocate(routing.MaxWidth * rows * 4))
			stack, err := ggml.NewStack(weights, 1, rows, cols)
			require.NoError(t, err)
			gateBlocks, upBlocks := synth.Blocks(stack, 2*uint64(weights)), synth.Blocks(stack, 2*uint64(weights)+1)
			gate, up := closing[*ggmlcap.Weights](t)(device.Load(gateBlocks)), closing[*ggmlcap.Weights](t)(device.Load(upBlocks))
			worst := 0.0
			measure := func(op string, sent error, stacks ...ggml.Blocks) {
				require.NoError(t, sent, op)
				require.NoError(t, stream.Wait(t.Context()), op)
				for _, blocks := range stacks {
					mean := meanLoads(t, weights, sim.Loads(blocks.Data))
					require.LessOrEqual(t, mean, limit, op)
					worst = max(worst, mean)
				}
			}
			for tokens := uint32(1); tokens <= routing.MaxWidth; tokens++ {
				measure(fmt.Sprint("dense, tokens: ", tokens), stream.Dense(ggmlcap.Dense{W: gate, X: x, Y: y, Tokens: tokens}), gateBlocks)
				measure(fmt.Sprint("gate and up, tokens: ", tokens),
					stream.GateUp(ggmlcap.GateUp{Gate: gate, Up: up, X: x, Y: y, Tokens: tokens}), gateBlocks, upBlocks)
			}
			t.Logf("at most %.3f loads a byte", worst)
		})
	}
}
