package cudaplan_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// cards adds a consumer card, which has the least shared memory of those that are supported.
func cards() []routing.Target {
	consumer := routing.Target{Name: "sm_86", Backend: routing.CUDA, Limits: cudaplan.Limits(24<<30, 99<<10), Cores: 82}
	return append(cudaplan.Planner{}.Targets(), consumer)
}

func plan(t *testing.T, target *routing.Target, entry capability.Entrypoint, weights ggml.Type, matrices, tokens, rows, cols uint32) []routing.Launch {
	t.Helper()
	stack, err := ggml.NewStack(weights, matrices, rows, cols)
	require.NoError(t, err)
	answer := capability.AnswerFor(capability.NewRequest(capability.Invoke(entry, stack, tokens), weights), target)
	require.NoError(t, answer.Err(), "%s: %s of %v, %d x %d x %d", target.Name, entry, weights, tokens, rows, cols)
	return answer.Device.Program.Launches
}

func TestEveryTypeRunsOnEveryCard(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, target := range cards() {
		for _, weights := range ggml.WeightTypes() {
			for _, tokens := range []uint32{1, 3, 8, 9, 33, 200, 3000} {
				rows, cols := 1+random.Uint32N(20000), 256*(1+random.Uint32N(60))
				require.NotEmpty(t, plan(t, &target, capability.DenseAuto, weights, 1, tokens, rows, cols))
				require.NotEmpty(t, plan(t, &target, capability.DenseGateUpSiluPair, weights, 1, tokens, rows, cols))
				require.NotEmpty(t, plan(t, &target, capability.ExpertAutoAllocated, weights, 8, tokens, rows, cols))
			}
		}
	}
}

func TestOrderOfSumsDoesNotDependOnTokens(t *testing.T) {
	order := func(launches []routing.Launch) []routing.Parameter {
		return slices.DeleteFunc(slices.Clone(launches[0].Kernel.Parameters), func(parameter routing.Parameter) bool {
			return !slices.Contains([]string{"warps", "span", "segments"}, parameter.Name)
		})
	}
	for _, target := range cards() {
		for _, weights := range ggml.WeightTypes() {
			for _, cols := range []uint32{256, 512, 1024, 1280, 2048, 2304, 5120, 9216, 14336} {
				alone := order(plan(t, &target, capability.DenseAuto, weights, 1, 1, 4096, cols))
				require.Len(t, alone, 3)
				for tokens := uint32(2); tokens <= routing.MaxWidth; tokens++ {
					require.Equal(t, alone, order(plan(t, &target, capability.DenseAuto, weights, 1, tokens, 4096, cols)))
				}
			}
		}
	}
}

func TestRepackedWeightsStayNearTheirFileSize(t *testing.T) {
	for _, weights := range []ggml.Type{
		ggml.Q4_0, ggml.Q4_1, ggml.Q5_0, ggml.Q5_1, ggml.Q8_0, ggml.Q2_K, ggml.Q3_K, ggml.Q4_K, ggml.Q5_K, ggml.Q6_K,
		ggml.IQ4_NL, ggml.IQ4_XS, ggml.MXFP4,
	} {
		for _, cols := range []uint32{576, 704, 768, 2880, 4096} {
			if cols%weights.BlockValues() != 0 {
				continue
			}
			stack, err := ggml.NewStack(weights, 1, 1536, cols)
			require.NoError(t, err)
			resident := cudaplan.Planner{}.ResidentBytes(nil, stack)
			require.GreaterOrEqual(t, resident, stack.Bytes())
			require.LessOrEqual(t, float64(resident), 1.15*float64(stack.Bytes()), "%v with %d columns", weights, cols)
		}
	}
}

func TestBusyExpertsGetTilesUnlessMatvecIsPromised(t *testing.T) {
	stack, err := ggml.NewStack(ggml.Q4_K, 4, 14336, 4096)
	require.NoError(t, err)
	for _, target := range cards() {
		kernel := func(entry capability.Entrypoint, tokens uint32) string {
			invocation := capability.Invoke(entry, stack, tokens)
			invocation.TopK = 4
			answer := capability.AnswerFor(capability.NewRequest(invocation, stack.Type), &target)
			require.NoError(t, answer.Err())
			require.Equal(t, routing.ExpertMv, answer.Route)
			launches := answer.Device.Program.Launches
			return launches[len(launches)-1].Kernel.Name
		}
		require.Equal(t, "tile", kernel(capability.ExpertAutoAllocated, 32))
		require.Equal(t, "matvec", kernel(capability.ExpertAutoAllocated, routing.MaxWidth))
		require.Equal(t, "matvec", kernel(capability.ExpertForceMv, 32))
	}
}

func TestSparseExpertsSkipTilesUnlessMatvecWouldReadThemAgain(t *testing.T) {
	for _, target := range cards() {
		kernel := func(rows, tokens uint32) string {
			stack, err := ggml.NewStack(ggml.Q4_K, 256, rows, 2048)
			require.NoError(t, err)
			invocation := capability.Invoke(capability.ExpertAutoAllocated, stack, tokens)
			invocation.TopK = 8
			answer := capability.AnswerFor(capability.NewRequest(invocation, stack.Type), &target)
			require.NoError(t, answer.Err())
			require.True(t, answer.Route.IsMatrix())
			launches := answer.Device.Program.Launches
			return launches[len(launches)-1].Kernel.Name
		}
		require.Equal(t, "matvec", kernel(512, 33))
		require.Equal(t, "tile", kernel(7168, 64))
		require.Equal(t, "tile", kernel(16, 200))
	}
}

func TestSmallProductsSkipTiles(t *testing.T) {
	for _, target := range cards() {
		kernel := func(weights ggml.Type, tokens, rows uint32) string {
			launches := plan(t, &target, capability.DenseAuto, weights, 1, tokens, rows, 2048)
			return launches[len(launches)-1].Kernel.Name
		}
		require.Equal(t, "matvec", kernel(ggml.Q4_K, 24, 512))
		require.Equal(t, "tile", kernel(ggml.Q4_K, 200, 512))
		require.Equal(t, "tile", kernel(ggml.F16, 24, 512))
		require.Equal(t, "matvec", kernel(ggml.F32, 24, 128))
		require.Equal(t, "tile", kernel(ggml.F32, 200, 128))
		require.Equal(t, "matvec", kernel(ggml.F32, 4000, 16))
		target.Tuned = map[string]uint32{"most_matvec_products": 1}
		require.Equal(t, "tile", kernel(ggml.Q4_K, 9, 1))
		require.Equal(t, "matvec", kernel(ggml.Q4_K, 8, 1))
	}
}

func TestShortRowsTakeFewerWarps(t *testing.T) {
	for _, target := range cards() {
		for cols, warps := range map[uint32]string{128: "2", 256: "2", 512: "4", 1024: "8"} {
			launches := plan(t, &target, capability.DenseBatchedMv, ggml.Q8_0, 128, 1, 512, cols)
			require.Contains(t, launches[0].Kernel.Parameters, routing.Parameter{Name: "warps", Value: warps}, "%d columns", cols)
		}
	}
}

func TestWarpsFitTheRowsLength(t *testing.T) {
	h100 := cudaplan.Planner{}.Targets()[1]
	// A warp takes 256 columns in a turn, and rows of over 2,560 are cut in two.
	for cols, warps := range map[uint32]string{1536: "6", 2304: "9", 2560: "10", 3072: "6", 3584: "7", 4096: "8", 5120: "10", 11008: "8", 14336: "10"} {
		launches := plan(t, &h100, capability.DenseAuto, ggml.Q4_K, 1, 1, 4096, cols)
		require.Contains(t, launches[0].Kernel.Parameters, routing.Parameter{Name: "warps", Value: warps}, "%d columns", cols)
	}
}

func TestBlocksKeepToOneMatrixIfThatCostsFewRows(t *testing.T) {
	h100 := cudaplan.Planner{}.Targets()[1]
	blocks := func(rows uint32) uint32 {
		return plan(t, &h100, capability.DenseBatchedMv, ggml.Q8_0, 50, 8, rows, 1024)[0].Grid[0]
	}
	require.EqualValues(t, 2*50, blocks(64))
	require.Equal(t, h100.Cores, blocks(4096))
}

func TestTunedTileHeightIsTaken(t *testing.T) {
	for _, target := range cards() {
		for _, warpgroups := range []uint32{1, 2, 3, 4} {
			target.Tuned = map[string]uint32{"tile_warpgroups": warpgroups}
			launches := plan(t, &target, capability.DenseAuto, ggml.Q4_K, 1, 512, 4096, 4096)
			require.Equal(t, 128*(warpgroups+1), launches[len(launches)-1].Threads[0], target.Name)
		}
	}
}
