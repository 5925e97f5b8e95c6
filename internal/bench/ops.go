package bench

import (
	"fmt"
	"slices"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/experts"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// builder turns a shape into a request, whose policy and options the caller then sets.
type builder func(shape Shape, t ggml.Type, policy routing.Policy) capability.Request

// builders holds the ops by ggml's names. Each entry point that reads weights is also an op, by its own name.
var builders = map[string]builder{
	"mul_mat":         mulMat,
	"rms_norm":        norm(capability.RMSNorm),
	"layer_norm":      norm(capability.LayerNorm),
	"add_rms_norm":    norm(capability.SkipRMSNorm),
	"skip_rms_norm":   norm(capability.SkipRMSNorm),
	"skip_layer_norm": norm(capability.SkipLayerNorm),
	"matmul":          matMul(capability.MatMul, false),
	"gemm":            matMul(capability.Gemm, true),
	"swiglu":          product(capability.DenseGateUpSiluPair),
	"get_rows":        product(capability.EmbeddingGather),
	// Where experts are many they are narrower than the model, so a product that widens is the down projection.
	"mul_mat_id": func(s Shape, t ggml.Type, policy routing.Policy) capability.Request {
		return s.expertRequest(t, s.Experts >= 64 && s.N > s.K, policy)
	},
	"mul_mat_id_slotted": func(s Shape, t ggml.Type, policy routing.Policy) capability.Request {
		return s.expertRequest(t, true, policy)
	},
}

func (s Shape) builder() (builder, error) {
	if build, ok := builders[s.Op]; ok {
		return build, nil
	}
	if entrypoint := capability.Entrypoint(s.Op); slices.Contains(capability.WeightEntrypoints(), entrypoint) {
		return product(entrypoint), nil
	}
	return nil, fmt.Errorf("unknown op %q", s.Op)
}

// product takes a batch from the experts column, and gives permuted input the widest usual head.
func product(entrypoint capability.Entrypoint) builder {
	return func(s Shape, t ggml.Type, _ routing.Policy) capability.Request {
		invocation := capability.Invoke(entrypoint, s.stack(t), s.M)
		if invocation.TopK != 0 {
			invocation.TopK = s.TopK
		}
		if entrypoint == capability.DensePerm021Bf16 {
			invocation.HeadDim = min(128, s.K&-s.K)
		}
		return capability.NewRequest(invocation, t)
	}
}

func (s Shape) expertRequest(t ggml.Type, slotted bool, policy routing.Policy) capability.Request {
	return experts.Shape{Weights: s.stack(t), Tokens: s.M, TopK: s.TopK, Slotted: slotted}.Request(policy)
}

func (s Shape) stack(t ggml.Type) ggml.Stack {
	stack := ggml.Stack{Type: t, Rows: s.N, Cols: s.K, Matrices: max(s.Experts, 1)}
	stack.Stride = stack.MatrixBytes()
	return stack
}

// regime names the group of cases whose speed has one target.
func (s Shape) regime() string {
	switch s.Op {
	case "mul_mat":
		switch {
		case s.Type == "F16" || s.Type == "BF16" || s.Type == "F32":
			return "dense, float weights"
		case s.M == 1:
			return "dense, 1 token"
		case s.M <= 64:
			return "dense, 2 to 64 tokens"
		case s.M <= 512:
			return "dense, 65 to 512 tokens"
		default:
			return "dense, over 512 tokens"
		}
	case "mul_mat_id", "mul_mat_id_slotted":
		if s.M <= 64 {
			return "experts, to 64 tokens"
		}
		return "experts, over 64 tokens"
	case "rms_norm", "layer_norm", "add_rms_norm", "skip_rms_norm", "skip_layer_norm":
		return "norms"
	case "swiglu", "get_rows":
		return "gate+up+SiLU, gather"
	default:
		return s.Op
	}
}

// Suite returns the built-in cases: the common types on one dense shape, and one case of every other entry point.
func Suite() []Case {
	var cases []Case
	add := func(op, weightType string, m, n, k, matrices, topK uint32) {
		cases = append(cases, Case{Shape: Shape{op, weightType, m, n, k, matrices, topK}})
	}
	for _, weightType := range []string{"Q4_0", "Q4_K", "Q6_K", "Q8_0", "IQ4_XS"} {
		for _, tokens := range []uint32{1, 8, 512} {
			add("mul_mat", weightType, tokens, 4096, 4096, 0, 0)
		}
	}
	for _, tokens := range []uint32{1, 8, 512} {
		add("mul_mat_id", "Q4_K", tokens, 768, 2048, 128, 8)
		add("mul_mat_id", "Q4_K", tokens, 2048, 768, 128, 8)
	}
	add("swiglu", "Q4_K", 1, 4096, 4096, 0, 0)
	add("get_rows", "Q8_0", 512, 32000, 4096, 0, 0)
	add(string(capability.DenseBatchedMv), "Q8_0", 1, 512, 128, 128, 0)
	add(string(capability.DenseBatchedMm), "Q8_0", 64, 512, 128, 128, 0)
	add(string(capability.DensePerm021Bf16), "Q4_K", 512, 4096, 4096, 0, 0)
	add(string(capability.ExpertAutoAllocated), "Q4_K", 64, 768, 2048, 128, 8)
	add(string(capability.ExpertPooledPair), "Q4_K", 512, 768, 2048, 128, 8)
	add(string(capability.ExpertSwiGluDownQ4), "Q4_K", 1, 2048, 768, 128, 8)
	for _, op := range []string{"rms_norm", "layer_norm", "skip_rms_norm", "skip_layer_norm"} {
		add(op, "F32", 512, 0, 4096, 0, 0)
	}
	add("matmul", "F32", 1024, 1024, 1024, 0, 0)
	add("gemm", "F16", 1, 4096, 4096, 0, 0)
	return cases
}
