package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
)

// file is what the runner reads of a *ggml.Model.
type file interface {
	Text(key string) (string, bool)
	Number(key string) (float64, bool)
	Tensor(name string) (ggml.Tensor, bool)
	Blocks(name string) (ggml.Blocks, error)
}

type sizes struct {
	vocabulary, width, hidden uint32
	heads, kvHeads, headSize  uint32
	experts, topK             uint32 // 0 and 1 in a dense model
	context                   uint32
	epsilon                   float32
	// rotateHalves pairs dimension i with i + headSize/2, and not with its neighbour.
	rotateHalves bool
}

// layer is one block of the model. What an architecture lacks is left zero.
type layer struct {
	q, k, v, out, router, gate, up, down                *ggmlcap.Weights
	qBias, kBias, vBias, outBias                        ggmlcap.Buffer
	attentionNorm, qNorm, kNorm, feedNorm, keys, values ggmlcap.Buffer
}

// model is a model on a device, with its KV cache.
type model struct {
	sizes
	device           *ggmlcap.Device
	embedding, head  *ggmlcap.Weights
	headNorm, angles ggmlcap.Buffer
	layers           []layer
}

// loader gives nothing for a tensor that the file lacks. If an op needs it, the engine names the operand.
type loader struct {
	file
	device *ggmlcap.Device
}

func (l loader) weights(name string) *ggmlcap.Weights {
	if _, found := l.Tensor(name); !found {
		return nil
	}
	return must(l.device.Load(must(l.Blocks(name))))
}

func (l loader) floats(name string) []float32 {
	if _, found := l.Tensor(name); !found {
		return nil
	}
	blocks := must(l.Blocks(name))
	values := make([]float32, blocks.Cols)
	check(ggml.Decode(blocks.Type, values, blocks.Row(0, 0)))
	return values
}

func (l loader) vector(name string) ggmlcap.Buffer {
	if values := l.floats(name); values != nil {
		return must(ggmlcap.Upload(l.device, values))
	}
	return ggmlcap.Buffer{}
}

func loadModel(device *ggmlcap.Device, source file, context uint32) *model {
	architecture, _ := source.Text("general.architecture")
	require(slices.Contains([]string{"llama", "qwen2", "qwen3", "qwen3moe"}, architecture), "architecture %q is not supported", architecture)
	scaling, _ := source.Text(architecture + ".rope.scaling.type")
	require(scaling == "" || scaling == "none", "%q rotary scaling is not supported", scaling)
	number := func(key string) float64 {
		value, _ := source.Number(architecture + "." + key)
		return value
	}

	load := loader{source, device}
	m := &model{device: device, embedding: load.weights("token_embd.weight"), headNorm: load.vector("output_norm.weight")}
	m.head = cmp.Or(load.weights("output.weight"), m.embedding)
	for index := range int(number("block_count")) {
		m.layers = append(m.layers, load.layer(fmt.Sprintf("blk.%d.", index)))
	}
	require(len(m.layers) > 0 && number("attention.head_count") >= 1, "the model has no blocks, or no one count of heads")

	first := &m.layers[0]
	m.vocabulary, m.width, m.hidden = m.head.Stack().Rows, m.head.Stack().Cols, first.gate.Stack().Rows
	m.heads = uint32(number("attention.head_count"))
	m.headSize = max(first.q.Stack().Rows/m.heads, 1)
	m.kvHeads = max(first.k.Stack().Rows/m.headSize, 1)
	m.experts, m.topK = first.router.Stack().Rows, max(uint32(number("expert_used_count")), 1)
	m.context, m.epsilon, m.rotateHalves = context, float32(number("attention.layer_norm_rms_epsilon")), architecture != "llama"
	require(m.headSize%(4*team) == 0 && m.headSize <= 256 && m.experts <= 512 && m.topK <= max(m.experts, 1) &&
		m.heads%m.kvHeads == 0 && m.width%rowThreads == 0 && m.hidden%rowThreads == 0 &&
		cmp.Or(uint32(number("rope.dimension_count")), m.headSize) == m.headSize, "these sizes are not supported: %+v", m.sizes)

	m.angles = must(ggmlcap.Upload(device, m.angleTable(cmp.Or(number("rope.freq_base"), 10000), load.floats("rope_freqs.weight"))))
	for i := range m.layers {
		m.layers[i].keys, m.layers[i].values = m.allocate(context, m.kvHeads*m.headSize), m.allocate(context, m.kvHeads*m.headSize)
	}
	return m
}

func (l loader) layer(prefix string) layer {
	weights := func(name string) *ggmlcap.Weights {
		return cmp.Or(l.weights(prefix+name+".weight"), l.weights(prefix+name+"_exps.weight"))
	}
	vector := func(name string) ggmlcap.Buffer { return l.vector(prefix + name) }
	return layer{
		q: weights("attn_q"), k: weights("attn_k"), v: weights("attn_v"), out: weights("attn_output"),
		router: weights("ffn_gate_inp"), gate: weights("ffn_gate"), up: weights("ffn_up"), down: weights("ffn_down"),
		qBias: vector("attn_q.bias"), kBias: vector("attn_k.bias"), vBias: vector("attn_v.bias"), outBias: vector("attn_output.bias"),
		attentionNorm: vector("attn_norm.weight"), feedNorm: vector("ffn_norm.weight"),
		qNorm: vector("attn_q_norm.weight"), kNorm: vector("attn_k_norm.weight"),
	}
}

// angleTable is [position, pair, {cosine, sine}]. Llama 3.1 and later slow some pairs down by a divisor.
func (m *model) angleTable(base float64, divisors []float32) (table []float32) {
	for position := range m.context {
		for pair := range int(m.headSize / 2) {
			angle := float64(position) * math.Pow(base, -2*float64(pair)/float64(m.headSize))
			if pair < len(divisors) {
				angle /= float64(divisors[pair])
			}
			table = append(table, float32(math.Cos(angle)), float32(math.Sin(angle)))
		}
	}
	return table
}

func (m *model) allocate(rows, width uint32) ggmlcap.Buffer {
	require(uint64(rows)*uint64(width) <= math.MaxUint32, "%d x %d values are past the 32-bit indices of the runner's kernels", rows, width)
	return must(m.device.Allocate(4 * uint64(rows) * uint64(width)))
}
