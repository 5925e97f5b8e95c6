package cuda

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// compilerOrSkip needs no GPU, so CI must have it.
func compilerOrSkip(t *testing.T) *nvrtc {
	t.Helper()
	compiler, err := loadNVRTC(13)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	return compiler
}

func launchesOf(t *testing.T, targetName string, entry capability.Entrypoint, weights ggml.Type, tokens uint32) []routing.Launch {
	t.Helper()
	target, err := capability.LoadTarget(targetName)
	require.NoError(t, err)
	return launchesOn(t, target, entry, weights, tokens)
}

func launchesOn(t *testing.T, target *routing.Target, entry capability.Entrypoint, weights ggml.Type, tokens uint32) []routing.Launch {
	t.Helper()
	matrices := uint32(1)
	if strings.HasPrefix(string(entry), "expert") {
		matrices = 16
	}
	stack, err := ggml.NewStack(weights, matrices, 4096, 4096)
	require.NoError(t, err)
	invocation := capability.Invoke(entry, stack, tokens)
	if entry == capability.DensePerm021Bf16 {
		invocation.HeadDim = 128
	}
	plan := capability.AnswerFor(capability.NewRequest(invocation, weights), target)
	require.NoError(t, plan.Err())
	return append(slices.Clone(plan.Device.Program.Launches), slices.Collect(cudaplan.Pieces(stack, 1<<30))[0].Launch)
}

func cubinOf(t *testing.T, compiler *nvrtc, launch *routing.Launch, major int32) []byte {
	t.Helper()
	source, err := sourceOf(launch)
	require.NoError(t, err)
	cubin, log, err := compiler.compile(source, compileOptions(major, 0))
	require.NoError(t, err, launch.Kernel)
	require.Empty(t, log, "%v: a warning, or wgmma was serialised", launch.Kernel)
	return cubin
}

// Each type takes one of the ops in turn, so every decoder and every schedule is compiled. The kernels'
// own assertions compare their layouts with the planner's.
func TestKernelsCompile(t *testing.T) {
	compiler := compilerOrSkip(t)
	ops := []struct {
		entry  capability.Entrypoint
		tokens uint32
	}{
		{capability.DenseAuto, 1}, {capability.DenseAuto, 2048}, {capability.DenseGateUpSiluPair, 8}, {capability.EmbeddingGather, 3},
		{capability.DenseAuto, 24}, {capability.ExpertForceMv, 3}, {capability.ExpertPooledPair, 200}, {capability.DensePerm021Bf16, 64},
		{capability.ExpertSwiGluDownQ4, 1},
	}
	for i, weights := range ggml.WeightTypes() {
		op, major := ops[i%len(ops)], int32(ampere+i%2)
		t.Run(fmt.Sprintf("%v/%s/sm%d0", weights, op.entry, major), func(t *testing.T) {
			t.Parallel()
			for _, launch := range launchesOf(t, fmt.Sprintf("cuda-sm%d0", major), op.entry, weights, op.tokens) {
				cubinOf(t, compiler, &launch, major)
			}
		})
	}
}

func TestKernelsRefuseAnotherLayout(t *testing.T) {
	compiler := compilerOrSkip(t)
	for name, change := range map[string]func(*routing.Launch){
		"another size":     func(launch *routing.Launch) { launch.SharedBytes += 16 },
		"other parameters": func(launch *routing.Launch) { launch.Bindings = launch.Bindings[1:] },
	} {
		launch := launchesOf(t, "cuda-sm90", capability.DenseAuto, ggml.Q4_0, 1)[0]
		change(&launch)
		source, err := sourceOf(&launch)
		require.NoError(t, err)
		_, _, err = compiler.compile(source, compileOptions(hopper, 0))
		require.ErrorIs(t, err, backend.ErrCompile)
		require.ErrorContains(t, err, name)
	}
}

func TestMissingCompilerSaysWhatToInstall(t *testing.T) {
	_, err := loadNVRTC(oldestToolkit - 1)
	require.ErrorIs(t, err, backend.ErrUnavailable)
	require.ErrorContains(t, err, "install the CUDA")
}
