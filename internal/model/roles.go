// Package model plans and checks whole models. What a tensor is for comes from GGUF's standard names and its shape.
package model

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/experts"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/job"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Kind is what a runner does with a tensor.
type Kind string

// The kinds.
const (
	Dense   Kind = "dense"
	Batched Kind = "batched"
	Experts Kind = "experts"
	Gather  Kind = "gather"
	// Other is a tensor that no product reads, such as a norm's scale or a bias, or one of unknown role.
	Other Kind = "other"
)

// Use is one op that reads a tensor. A tied embedding has two.
type Use struct {
	Tensor ggml.Tensor
	// Role is the tensor's name with * for its layer number.
	Role string
	Kind Kind
	Note string

	stack   ggml.Stack
	topK    uint32
	slotted bool
}

// Request returns the use's op at a token count. Its kind must not be Other.
func (u *Use) Request(tokens uint32, settings job.Settings) capability.Request {
	entrypoint := capability.DenseAuto
	switch {
	case u.Kind == Experts:
		return settings.Apply(experts.Shape{Weights: u.stack, Tokens: tokens, TopK: u.topK, Slotted: u.slotted}.Request(settings.Policy))
	case u.Kind == Gather:
		entrypoint = capability.EmbeddingGather
	case u.Kind == Batched && tokens <= routing.MaxWidth:
		entrypoint = capability.DenseBatchedMv
	case u.Kind == Batched:
		entrypoint = capability.DenseBatchedMm
	}
	return settings.Apply(capability.NewRequest(capability.Invoke(entrypoint, u.stack, tokens), u.stack.Type))
}

// activeShare is the part of the tensor that one token reads.
func (u *Use) activeShare() float64 {
	switch u.Kind {
	case Experts:
		return float64(u.topK) / float64(u.stack.Matrices)
	case Gather:
		return 1 / float64(u.stack.Rows)
	default:
		return 1
	}
}

// Uses lists the uses of all tensors, in the model's order.
func Uses(header *ggml.Header) []Use {
	architecture, _ := header.Text("general.architecture")
	routed := routedMetadata{}
	routed.experts, _ = header.Number(architecture + ".expert_count")
	routed.used, _ = header.Number(architecture + ".expert_used_count")
	routed.usedByLayer, _ = header.Numbers(architecture + ".expert_used_count")
	_, hasOutput := header.Tensor("output.weight")

	uses := make([]Use, 0, len(header.Tensors)+1)
	for _, tensor := range header.Tensors {
		use := Use{Tensor: tensor, Kind: Other}
		var layer int
		use.Role, layer = foldLayer(tensor.Name)
		if stack, err := tensor.Stack(); err == nil {
			use.stack, use.Kind = stack, kindOf(tensor.Name, stack)
		}
		if use.Kind == Experts {
			routed.describe(&use, layer)
		}
		uses = append(uses, use)
		if tensor.Name == "token_embd.weight" && use.Kind == Gather && !hasOutput {
			use.Kind, use.Note = Dense, "tied: there is no output.weight, so the embedding is also the output matrix"
			uses = append(uses, use)
		}
	}
	return uses
}

// foldLayer turns blk.7.attn_q.weight into blk.*.attn_q.weight and 7. A name without a layer gives -1.
func foldLayer(name string) (role string, layer int) {
	before, rest, _ := strings.Cut(name, "blk.")
	number, after, _ := strings.Cut(rest, ".")
	layer, err := strconv.Atoi(number)
	if err != nil || layer < 0 {
		return name, -1
	}
	return before + "blk.*." + after, layer
}

func kindOf(name string, stack ggml.Stack) Kind {
	stem, isWeight := strings.CutSuffix(name, ".weight")
	stem = stem[strings.LastIndexByte(stem, '.')+1:]
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(stem, part) })
	}
	switch {
	// Only matrices are ever quantized. A float tensor must also be named as one.
	case !stack.Type.IsQuantized() && (!isWeight || stack.Rows == 1 || has("norm", "conv", "lerp", "patch_embd")):
		return Other
	case has("exps"):
		return Experts
	case stack.Matrices > 1:
		return Batched
	case has("token_embd", "position_embd", "token_types", "embed_tokens"):
		return Gather
	default:
		return Dense
	}
}

type routedMetadata struct {
	experts, used float64
	usedByLayer   []float64
}

// describe trusts the tensor over the metadata, and notes where they disagree.
func (m *routedMetadata) describe(use *Use, layer int) {
	var notes []string
	used, matrices := m.used, float64(use.stack.Matrices)
	if layer >= 0 && layer < len(m.usedByLayer) {
		used = m.usedByLayer[layer]
	}
	if m.experts != 0 && m.experts != matrices {
		notes = append(notes, fmt.Sprintf("expert_count is %v, but the tensor holds %v experts, %d bytes apart", m.experts, matrices, use.stack.Stride))
	}
	if !(used >= 1 && used <= matrices) {
		fitted := 1.0
		if used > matrices {
			fitted = matrices
		}
		notes = append(notes, fmt.Sprintf("expert_used_count is missing or out of range, so %v is assumed", fitted))
		used = fitted
	}
	if strings.Contains(use.Role, "gate_up") && use.stack.Rows%2 == 0 {
		notes = append(notes, fmt.Sprintf("gate rows come first: halves of %d bytes, experts %d bytes apart", use.stack.MatrixBytes()/2, use.stack.Stride))
	}
	use.topK, use.slotted, use.Note = uint32(math.Floor(used)), strings.Contains(use.Role, "down"), strings.Join(notes, "; ")
}
