package conformance

import (
	"fmt"
	"testing"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/internal/view"
	"github.com/ggmlcap/ggmlcap/routing"
)

// activationRange takes activations far past half's range, beside rows that are ordinary or tiny.
func (s *suite) activationRange(t *testing.T) {
	cases := cross(s.types(ggml.Q4_K, ggml.Q8_0, ggml.F16, ggml.BF16), everySchedule)
	if s.onGPU() { // short rows share a warp, but must not share a factor
		cases = append(cases, at(dense, 139).sized(ggml.Q8_0, shape{61, 96, 1, 1}), at(dense, 139).sized(ggml.Q4_K, shape{61, 256, 1, 1}))
	}
	for _, c := range cases {
		if c.request.Invocation.Entrypoint == gather {
			continue
		}
		for _, magnitude := range []float32{1e5, 1e20} {
			if c.request.Invocation.Entrypoint == gateUp {
				magnitude = min(magnitude, 1e17) // its output is the square, which must fit F32
			}
			parallel(t, fmt.Sprintf("%s,x%.0e", c.name, magnitude), func(t *testing.T) {
				tr := s.newTrial(t, s.device, c.request)
				tr.scaleRows([]float32{magnitude, 1, 1e-12})
				tr.verify()
			})
		}
	}
}

// activationPeaks has each row's largest value just short of a power of two, where rounding to a narrow type can overflow.
func (s *suite) activationPeaks(t *testing.T) {
	for _, c := range cross(s.types(ggml.Q4_K, ggml.Q8_0), []variant{at(dense, 1), at(dense, 8), at(dense, 19)}) {
		parallel(t, c.name, func(t *testing.T) {
			tr := s.newTrial(t, s.device, c.request)
			tr.gaussian = false
			for i := 0; i < len(tr.inputs.X); i += 32 {
				row := i / int(tr.product.Weights.Cols)
				tr.inputs.X[i] = (1<<15 - float32(int(1)<<((row+7)%10)) - 0.25) / (1 << 12)
			}
			tr.verify()
		})
	}
}

// scaleRows multiplies the rows of the input by the factors in turn.
func (tr *trial) scaleRows(factors []float32) {
	in, product := &tr.inputs, tr.product
	tr.gaussian = false
	for i, bits := range in.PermutedX {
		token := i / int(product.HeadDim) % int(product.Tokens)
		in.PermutedX[i] = synth.BF16([]float32{view.BF16(bits) * factors[token%len(factors)]})[0]
	}
	pitch := int(product.Weights.Cols)
	if tr.request.Invocation.Strided {
		pitch = int(min(product.RowBytes, product.BatchBytes) / 4)
	}
	for i := range in.X {
		in.X[i] *= factors[i/pitch%len(factors)]
	}
}

func (s *suite) invariance(t *testing.T) {
	variants := []variant{
		at(dense, 8), at(gateUp, 3, bias), at(expertAuto, 5), at(dense, 19, anyCount, bias), at(expertAuto, 35, anyCount),
	}
	if s.Depth == Whole {
		variants = append(variants, at(dense, 2), at(dense, 3, exact), at(dense, 4), at(dense, 5), at(dense, 6), at(dense, 7),
			at(gateUp, 8), at(batchedMv, 7), at(swiGLU, 4), at(expertMv, 8, scale), at(pooled, 8),
			at(dense, 131, anyCount), at(gateUp, 41, anyCount), at(batchedMm, 11, anyCount), at(permuted, 35, anyCount),
			at(pooled, 33, slotted, anyCount), at(pooledPair, 34, anyCount), at(swiGLU, 11, anyCount))
	}
	cases := cross(s.types(ggml.Q6_K, ggml.Q4_K, ggml.Q8_0, ggml.IQ3_S, ggml.F16, ggml.F32), variants)
	if s.onGPU() {
		for _, v := range []variant{at(dense, 8), at(dense, 300, anyCount), at(gateUp, 5), at(expertAuto, 8), at(expertAuto, 70, anyCount)} {
			cases = append(cases, v.sized(ggml.Q4_K, shape{1024, 8192, 8, 2}), v.sized(ggml.Q4_K, shape{1024, 256, 8, 2}))
		}
	}
	for _, c := range cases {
		parallel(t, c.name, func(t *testing.T) {
			tr := s.newTrial(t, s.device, c.request)
			if !tr.plan.Device.BatchInvariant {
				t.Fatalf("the plan is not batch invariant; %s", tr.kernels())
			}
			// Neighbours of other sizes show a scale that tokens share.
			tr.scaleRows([]float32{1, 300, 0.01})
			tr.checkInvariance(tr.verify()[0])
		})
	}
}

// checkInvariance runs the first, a middle and the last token alone.
func (tr *trial) checkInvariance(together []float32) {
	tr.t.Helper()
	tokens, batches := int(tr.product.Tokens), 1
	if tr.product.Form == routing.Batched {
		batches = int(tr.product.Weights.Matrices)
	}
	for _, token := range []int{0, tokens / 2, tokens - 1} {
		alone := tr.tokenAlone(token)
		what := fmt.Sprintf("token %d by %s, against alone by %s", token, tr.kernels(), alone.kernels())
		sameBits(tr.t, what, column(together, batches, tokens, token), alone.run()[0])
	}
}

// column returns [:, index, :] of values, which are [outer, count, any].
func column[T any](values []T, outer, count, index int) (picked []T) {
	width := len(values) / outer / count
	for i := range outer {
		picked = append(picked, values[(i*count+index)*width:][:width]...)
	}
	return picked
}

// tokenAlone returns the trial that a caller would run for one token. Of a pair of outputs it has the first.
func (tr *trial) tokenAlone(token int) *trial {
	tr.t.Helper()
	invocation, in, tokens := tr.request.Invocation, tr.inputs, int(tr.product.Tokens)
	invocation.M = 1
	in.X, in.X2, in.IDs = column(in.X, 1, tokens, token), column(in.X2, 1, tokens, token), column(in.IDs, 1, tokens, token)
	switch {
	case tr.product.Form == routing.Batched:
		invocation.Entrypoint, invocation.Strided, in.X = batchedMv, false, nil
		for batch := range invocation.Batch {
			in.X = append(in.X, tr.inputRow(tr.inputs.X, batch, uint32(token))...)
		}
	case tr.product.Input == routing.Permuted:
		in.PermutedX = column(in.PermutedX, int(invocation.K/invocation.HeadDim), tokens, token)
	case tr.product.Input == routing.Slotted:
		invocation.Entrypoint, invocation.M, invocation.TopK = expertMv, invocation.TopK, 1
	case tr.product.Pair == routing.TwoOutputs:
		invocation.Entrypoint, in.Bias2, in.Scale2 = expertMv, nil, nil
	}
	request := capability.NewRequest(invocation, tr.request.Type)
	request.Routing, request.Options = tr.request.Routing, tr.request.Options
	alone := planTrial(tr.t, tr.device, request)
	alone.inputs = in
	return alone
}
