// Package experts chooses the entry point for a mixture-of-experts product, and checks ids.
package experts

import (
	"math"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Shape is an expert product as a runner sees it.
type Shape struct {
	Weights      ggml.Stack
	Tokens, TopK uint32
	// Slotted says that the input has a row for each slot, as a down projection's does, not one for each token.
	Slotted bool
}

// Request returns a request that computes the product under the policy, at any token count.
//
// Slotted input has no matvec route. Where its slots are too few to group, each stands as a token with one
// expert, which reads and writes the same buffers: the request then has Tokens*TopK tokens.
func (s Shape) Request(policy routing.Policy) capability.Request {
	invocation := capability.Invoke(capability.ExpertPooled, s.Weights, s.Tokens)
	invocation.TopK, invocation.Slotted = s.TopK, s.Slotted
	slots := uint64(s.Tokens) * uint64(s.TopK)
	// A shape that is invalid stays as it is, so that the refusal speaks of the caller's own numbers.
	valid := slots > 0 && slots <= math.MaxUint32 && s.TopK <= s.Weights.Matrices
	if s.Slotted && valid && !policy.GroupsExperts(s.Tokens, s.Weights.Cols) {
		invocation = capability.Invoke(capability.ExpertForceMv, s.Weights, uint32(slots))
	}
	request := capability.NewRequest(invocation, s.Weights.Type)
	request.Routing = policy
	return request
}

// ScratchBytes sizes the two buffers of a schedule, for a caller that keeps them itself.
// Scratch for some token count serves every smaller one.
func (s Shape) ScratchBytes() (counts, rows uint64) {
	return routing.ExpertScratchBytes(s.Weights.Matrices, s.Tokens)
}
