package ggmlcap_test

import (
	"fmt"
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
		for _, size := range [][3]uint32{{1, 1024, 4096}, {128, 128, 512}, {1, 4096, 4096}, {1, 4096, 14336}, {128, 768, 2048}} {
			b.Run(fmt.Sprintf("%v/%dx%dx%d", weights, size[0], size[1], size[2]), func(b *testing.B) {
				stack, err := ggml.NewStack(weights, size[0], size[1], size[2])
				require.NoError(b, err)
				blocks := synth.Blocks(stack, 1)
				load := func() {
					loaded, err := device.Load(blocks)
					require.NoError(b, err)
					b.Cleanup(func() { require.NoError(b, loaded.Close()) })
				}
				load() // compiles the kernel
				b.SetBytes(int64(stack.Bytes()))
				for b.Loop() {
					load()
				}
			})
		}
	}
}
