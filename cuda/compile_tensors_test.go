package cuda

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

// tensorRequests reach each kernel of the norms and GEMM, and each branch that their parameters choose.
func tensorRequests() (all []capability.Request) {
	next := func() func(...uint32) routing.Tensor {
		values := []ggml.Type{ggml.F32, ggml.F16, ggml.BF16}[len(all)%3]
		return func(shape ...uint32) routing.Tensor {
			return routing.Tensor{Type: values, Shape: routing.NewDims(shape...)}
		}
	}
	for i, width := range []uint32{4096, 2, 14336, 70001} {
		request, tensor := capability.NewTensorRequest(capability.NormEntrypoints()[i]), next()
		norm := &request.Invocation.Norm
		norm.X, norm.Scale = tensor(3, width), tensor(width)
		if request.Invocation.Entrypoint.AddsSkip() {
			norm.Skip, norm.Bias, norm.Shift = tensor([]uint32{width, 1}[i%2]), norm.Scale, norm.Scale
		}
		all = append(all, request)
	}
	for _, sizes := range [][3]uint32{{1, 4096, 4096}, {1, 4096, 4096}, {1, 67, 301}, {1, 67, 301}, {40, 40, 0}} {
		request, tensor := capability.NewTensorRequest(capability.MatMul), next()
		gemm, m, n, k := &request.Invocation.Gemm, sizes[0], sizes[1], sizes[2]
		gemm.A, gemm.B = tensor(m, k), tensor(k, n)
		if gemm.TransB = len(all)%2 == 1; gemm.TransB {
			gemm.B = tensor(n, k)
		}
		all = append(all, request)
	}
	return all
}

func TestTensorKernelsCompile(t *testing.T) {
	compiler := compilerOrSkip(t)
	for i, request := range tensorRequests() {
		major := int32(ampere + i/2%2)
		t.Run(fmt.Sprintf("%s/sm%d0", request.Invocation.Entrypoint, major), func(t *testing.T) {
			t.Parallel()
			target, err := capability.LoadTarget(fmt.Sprintf("cuda-sm%d0", major))
			require.NoError(t, err)
			plan := capability.AnswerFor(request, target)
			require.NoError(t, plan.Err())
			for _, launch := range plan.Device.Program.Launches {
				source, err := sourceOf(&launch)
				require.NoError(t, err)
				_, log, err := compiler.compile(source, compileOptions(major, 0))
				require.NoError(t, err, launch.Kernel)
				require.Empty(t, log, launch.Kernel)
			}
		})
	}
}

func TestLibraryIsFoundWithoutLoadingIt(t *testing.T) {
	compiler, folder := compilerOrSkip(t), t.TempDir()
	require.Contains(t, fileOf(compiler.Anchor), "libnvrtc")
	var major, minor int32
	compiler.Version(&major, &minor)
	path := filepath.Join(folder, fmt.Sprintf("libcublasLt.so.%d", major))
	require.NoError(t, os.WriteFile(path, []byte("not a library"), 0o600))
	t.Setenv("LD_LIBRARY_PATH", t.TempDir()+":"+folder)
	found := findLibrary(compiler)
	require.NotNil(t, found)
	require.Equal(t, path, found.path)
	require.ErrorIs(t, found.load(), backend.ErrUnavailable)
}
