package conformance

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/ggmlcap/ggmlcap/experts"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

func (s *suite) badIDs(t *testing.T) {
	variants := []variant{
		at(expertAuto, 9), at(expertAuto, 9, early), at(expertAuto, 67, simd), at(pooled, 33, slotted), at(pooledPair, 9, early),
		at(swiGLU, 3), at(gather, 7),
	}
	if s.onGPU() { // CUDA takes tiles only when each expert gets a few tokens
		variants = append(variants, at(pooled, 65, slotted), at(pooledPair, 61))
	}
	for _, weights := range s.types(ggml.Q8_0, ggml.Q4_K, ggml.F32) {
		for _, v := range variants {
			c := v.on(weights, shape{37, oddBlocks(weights, 96), 144, 6})
			parallel(t, c.name, func(t *testing.T) { s.newTrial(t, s.device, c.request).checkBadIDs() })
		}
	}
	if s.onGPU() {
		// Experts this busy may get tiles on a matvec route, where ids can still repeat.
		c := at(swiGLU, 400).sized(ggml.Q4_0, shape{301, 65 * 32, 3, 2})
		parallel(t, c.name, func(t *testing.T) { s.newTrial(t, s.device, c.request).checkBadIDs() })
	}
}

// checkBadIDs spoils one token in several ways, on one stream, which must then give right answers again.
func (tr *trial) checkBadIDs() {
	tr.t.Helper()
	stream, staged, good := newStream(tr.t, tr.device), tr.stage(), slices.Clone(tr.inputs.IDs)
	isGather, token := tr.product.Form == routing.Gather, tr.product.Tokens-2
	lastSlot, limit := (token+1)*tr.product.TopK-1, tr.product.Weights.Matrices
	if isGather {
		limit = tr.product.Weights.Rows
	}
	try := func(id uint32, want *experts.IDError) {
		tr.inputs.IDs[lastSlot] = id
		staged.refill()
		err := tr.send(stream, staged)
		if want == nil {
			must(tr.t, err)
			tr.judge(staged.outputs())
			return
		}
		if got, _ := errors.AsType[*experts.IDError](err); got == nil || *got != *want {
			tr.t.Fatalf("id %d: got %q, want %q; %s", id, fmt.Sprint(err), want, tr.kernels())
		}
		staged.outputs()
	}

	for _, id := range []uint32{limit, 1 << 16, 1 << 31, math.MaxUint32} {
		try(id, &experts.IDError{Token: token, Gather: isGather})
	}
	if repeat := good[token*tr.product.TopK]; tr.product.Route.IsMatrix() {
		try(repeat, &experts.IDError{Token: token, Repeated: true})
	} else {
		try(repeat, nil)
	}
	if tr.product.Route.IsMatrix() {
		// With every slot on one expert, its list would overflow.
		clear(tr.inputs.IDs)
		staged.refill()
		if got, _ := errors.AsType[*experts.IDError](tr.send(stream, staged)); got == nil || !got.Repeated {
			tr.t.Fatalf("all ids 0: got %v, want a repeated id; %s", got, tr.kernels())
		}
		staged.outputs()
		copy(tr.inputs.IDs, good)
	}
	try(good[lastSlot], nil)
}
