package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/synth"
)

// randomLlama has the shapes of Llama 3 8B and the types that llama-quantize gives it as Q4_K_M.
type randomLlama map[ggml.Stack]ggml.Blocks

const llamaLayers = 32

func (randomLlama) Text(key string) (string, bool) {
	text, found := map[string]string{"general.architecture": "llama"}[key]
	return text, found
}

func (randomLlama) Number(key string) (float64, bool) {
	number, found := map[string]float64{
		"llama.block_count": llamaLayers, "llama.attention.head_count": 32, "llama.attention.layer_norm_rms_epsilon": 1e-5,
	}[key]
	return number, found
}

func (randomLlama) Tensor(name string) (ggml.Tensor, bool) {
	const width, hidden, keys, vocabulary = 4096, 14336, 1024, 128256
	var layer int
	_, _ = fmt.Sscanf(name, "blk.%d.", &layer)
	sensitive := ggml.Q4_K
	if layer < llamaLayers/8 || layer >= 7*llamaLayers/8 || (layer-llamaLayers/8)%3 == 2 {
		sensitive = ggml.Q6_K
	}
	matrix := func(t ggml.Type, rows, cols uint64) ggml.Tensor {
		return ggml.Tensor{Type: t, Shape: []uint64{cols, rows}}
	}
	norm := matrix(ggml.F32, 1, width)
	tensor, found := map[string]ggml.Tensor{
		"token_embd": matrix(ggml.Q4_K, vocabulary, width), "output": matrix(ggml.Q6_K, vocabulary, width),
		"output_norm": norm, "attn_norm": norm, "ffn_norm": norm,
		"attn_q": matrix(ggml.Q4_K, width, width), "attn_output": matrix(ggml.Q4_K, width, width),
		"attn_k": matrix(ggml.Q4_K, keys, width), "attn_v": matrix(sensitive, keys, width),
		"ffn_gate": matrix(ggml.Q4_K, hidden, width), "ffn_up": matrix(ggml.Q4_K, hidden, width),
		"ffn_down": matrix(sensitive, width, hidden),
	}[strings.TrimSuffix(strings.TrimPrefix(name, fmt.Sprintf("blk.%d.", layer)), ".weight")]
	return tensor, found
}

// Blocks makes each shape once. A GPU still holds a copy for each tensor.
func (r randomLlama) Blocks(name string) (ggml.Blocks, error) {
	tensor, _ := r.Tensor(name)
	stack, err := tensor.Stack()
	if _, made := r[stack]; !made && err == nil {
		r[stack] = synth.Blocks(stack, 1)
	}
	return r[stack], err
}

// BenchmarkLlama8B times whole steps on a GPU, from the token ids on the host to the choice of the next one.
// Its MB/s counts the GGUF bytes of the weights that a step reads.
func BenchmarkLlama8B(b *testing.B) {
	failOn(b)
	device := must(ggmlcap.Open(ggmlcap.Config{}))
	defer func() { check(device.Close()) }()
	if device.Target().Backend == "cpu" {
		b.Skip("needs a real GPU")
	}
	const generated = 128
	m := loadModel(device, randomLlama{}, promptChunk+generated)
	s, prompt := m.newSession(pass{promptChunk, 1}), synth.IDs(promptChunk, 1, m.vocabulary, 1)
	weightBytes := m.head.Stack().Bytes()
	for _, l := range m.layers {
		for _, weights := range []*ggmlcap.Weights{l.q, l.k, l.v, l.out, l.gate, l.up, l.down} {
			weightBytes += weights.Stack().Bytes()
		}
	}
	s.feed(b.Context(), prompt, 1)
	s.feed(b.Context(), prompt[:1], 1)

	measure := func(name string, first, positions, tokens uint32) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(weightBytes))
			for step := uint32(0); b.Loop(); step++ {
				s.position = first + step%positions
				prompt[0] = s.feed(b.Context(), prompt[:tokens], 1)
			}
			b.ReportMetric(float64(b.N)*float64(tokens)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
	measure("prompt512", 0, 1, promptChunk)
	measure("decode", 0, generated, 1)
	measure("decode_after_512", promptChunk, generated, 1)
}
