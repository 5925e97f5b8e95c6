package ggmlcap_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/synth"
)

// BenchmarkLoad counts GGUF bytes. Every copy stays loaded, as a model's tensors do, so give it -benchtime 20x.
func BenchmarkLoad(b *testing.B) {
	device, err := ggmlcap.Open(ggmlcap.Config{})
	require.NoError(b, err)
	defer func() { require.NoError(b, device.Close()) }()
	for _, weights := range []ggml.Type{ggml.Q2_K, ggml.Q4_K, ggml.Q8_0, ggml.IQ4_XS} {
		for _, size := range [][3]uint32{{128, 768, 2048}, {1, 4096, 14336}, {1, 4096, 4096}, {128, 128, 512}, {1, 1024, 4096}, {1, 1024, 1024}, {1, 256, 512}} {
			b.Run(fmt.Sprintf("%v/%dx%dx%d", weights, size[0], size[1], size[2]), func(b *testing.B) {
				stack, err := ggml.NewStack(weights, size[0], size[1], size[2])
				require.NoError(b, err)
				timeLoads(b, device, synth.Blocks(stack, 1))
			})
		}
	}
}

// BenchmarkLoadSmallModel loads the matrices of SmolLM2-135M, whose 211 tensors make the most of any cost for each.
func BenchmarkLoadSmallModel(b *testing.B) {
	device, err := ggmlcap.Open(ggmlcap.Config{})
	require.NoError(b, err)
	defer func() { require.NoError(b, device.Close()) }()
	layer := [][2]uint32{{576, 576}, {192, 576}, {192, 576}, {576, 576}, {1536, 576}, {1536, 576}, {576, 1536}}
	for _, weights := range []ggml.Type{ggml.Q4_0, ggml.Q8_0} {
		b.Run(weights.String(), func(b *testing.B) {
			var tensors []ggml.Blocks
			for seed, size := range append(slices.Repeat(layer, 30), [2]uint32{49152, 576}) {
				stack, err := ggml.NewStack(weights, 1, size[0], size[1])
				require.NoError(b, err)
				tensors = append(tensors, synth.Blocks(stack, uint64(seed)))
			}
			timeLoads(b, device, tensors...)
		})
	}
}

func timeLoads(b *testing.B, device *ggmlcap.Device, tensors ...ggml.Blocks) {
	b.Helper()
	load := func() (bytes int64) {
		for _, blocks := range tensors {
			loaded, err := device.Load(blocks)
			require.NoError(b, err)
			b.Cleanup(func() { require.NoError(b, loaded.Close()) })
			bytes += int64(blocks.Bytes())
		}
		return bytes
	}
	b.SetBytes(load()) // compiles the kernel
	for b.Loop() {
		load()
	}
}
