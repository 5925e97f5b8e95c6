package cpu

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

func eachType(t *testing.T, test func(*testing.T, *rig, ggml.Type)) {
	t.Helper()
	eachSet(t, func(t *testing.T, r *rig) { //nolint:thelper // a test's body
		for _, weights := range ggml.WeightTypes() {
			t.Run(weights.String(), func(t *testing.T) { test(t, r, weights) })
		}
	})
}

// raggedColumns is past one run of columns, and ends as early in a kernel's step as the type allows.
func raggedColumns(weights ggml.Type) uint32 { return 1024 + weights.BlockValues() }

func TestEveryKernelMeetsTheContract(t *testing.T) {
	eachType(t, func(t *testing.T, r *rig, weights ggml.Type) { //nolint:thelper // a test's body
		for _, exact := range []bool{false, true} {
			for _, shape := range [][3]uint32{
				{1, 64, 1280}, {1, 33, raggedColumns(weights)}, {3, 1, weights.BlockValues()}, {19, 37, raggedColumns(weights)},
			} {
				product := dense(t, weights, shape[0], shape[1], shape[2])
				product.Options.Exact = exact
				r.check(t, product, gaussianInputs(product))
			}
		}
	})
}

func TestEveryFormOnEverySet(t *testing.T) {
	forms := map[string]routing.Product{
		"gate and up":     {Pair: routing.GateUp},
		"permuted":        {Input: routing.Permuted, HeadDim: 96},
		"batched":         {Form: routing.Batched},
		"repeated ids":    {Form: routing.Experts, Route: routing.ExpertMv, TopK: 7},
		"slotted experts": {Form: routing.Experts, Route: routing.ExpertPooledSlottedMmSimdgroup, TopK: 2, Input: routing.Slotted},
		"expert pair":     {Form: routing.Experts, Route: routing.ExpertPooledPairMmSimdgroup, TopK: 3, Pair: routing.TwoOutputs},
		"swiglu down":     {Form: routing.Experts, Route: routing.ExpertSwiGluDownQ4, TopK: 2, Input: routing.SwiGLU},
	}
	const tokens, rows, columns = 11, 70, 576
	eachSet(t, func(t *testing.T, r *rig) { //nolint:thelper // a test's body
		for _, product := range forms {
			for _, exact := range []bool{false, true} {
				matrices := uint32(5)
				if product.Form == routing.Dense {
					matrices = 1
				}
				var err error
				product.Weights, err = ggml.NewStack(ggml.Q4_0, matrices, rows, columns)
				require.NoError(t, err)
				product.Tokens, product.TopK = tokens, max(product.TopK, 1)
				product.RowBytes, product.BatchBytes = 4*columns, 4*columns*tokens
				product.Options = routing.Options{Bias: true, ExpertScale: product.Form == routing.Experts, Exact: exact}
				r.check(t, &product, gaussianInputs(&product))
			}
		}
	})
}
