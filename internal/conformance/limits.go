package conformance

import (
	"errors"
	"testing"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// smallBuffers holds the activations of the cases below, but not their weights.
const smallBuffers = 256 << 10

// split runs weights that are past the buffer limit.
func (s *suite) split(t *testing.T) {
	device := open(t, s.withBufferLimit(smallBuffers))
	byRows := []variant{at(dense, 1), at(dense, 3), at(dense, 9, bias), at(gateUp, 1), at(gateUp, 13, bias), at(permuted, 9), at(gather, 40)}
	byMatrices := []variant{
		at(batchedMv, 2, bias), at(batchedMm, 9, bias), at(expertAuto, 4, padded, bias, scale), at(swiGLU, 3),
		at(pooled, 5, slotted, early, scale), at(pooledPair, 9, early, bias),
	}
	for _, weights := range s.types(ggml.Q4_K, ggml.Q8_0) {
		var cases []testCase
		for _, v := range byRows {
			cases = append(cases, v.sized(weights, shape{1100, 768, 1, 1}))
		}
		for _, v := range byMatrices {
			cases = append(cases, v.sized(weights, shape{165, 768, 7, 3}))
		}
		// A stack of one expert is split by rows too.
		cases = append(cases, at(expertAuto, 2, bias).sized(weights, shape{1100, 768, 1, 1}),
			at(expertAuto, 9, early, bias).sized(weights, shape{1100, 768, 1, 1}))
		for _, c := range cases {
			parallel(t, c.name, func(t *testing.T) {
				tr := s.newTrial(t, device, c.request)
				if parts := tr.plan.Device.WeightParts; parts < 2 {
					t.Fatalf("the weights are in %d parts", parts)
				}
				tr.verify()
				if len(tr.inputs.IDs) > 0 && tr.product.TopK > 1 {
					tr.checkBadIDs()
				}
			})
		}
	}
}

// fallback runs weights that no split can fit: the CPU takes them under Auto, and a named backend refuses.
func (s *suite) fallback(t *testing.T) {
	config := s.withBufferLimit(smallBuffers)
	named := open(t, config)
	tooWide := shape{300, 4096, 3, 2}
	request := at(dense, 2).on(ggml.Q8_0, tooWide).request
	plan := named.Plan(request)
	_, err := named.Load(s.newTrial(t, s.device, request).inputs.W)
	if refusal, _ := errors.AsType[*routing.Refusal](err); plan.Executable || refusal == nil || refusal.Code != plan.RejectionCode {
		t.Fatalf("a named backend plans %q, and loads with %v", plan.Diagnostic, err)
	}
	if s.target.Backend == routing.CPU {
		return
	}

	config.Backend = ggmlcap.Auto
	auto := open(t, config)
	for _, c := range []testCase{at(dense, 2, bias).on(ggml.Q8_0, tooWide), at(pooledPair, 3, early, scale).on(ggml.Q4_K, tooWide)} {
		parallel(t, c.name, func(t *testing.T) {
			tr := s.newTrial(t, auto, c.request)
			tr.verify()
			staged, stream := tr.stage(), newStream(t, auto)
			if reason := staged.W.CPUFallback(); reason == "" || reason != tr.plan.Device.CPUFallback {
				t.Fatalf("the weights fall back for %q, and the plan for %q", reason, tr.plan.Device.CPUFallback)
			}
			_, err := stream.Record(func() error { return stream.Run(c.request, &staged.Operands) })
			if refusal, _ := errors.AsType[*routing.Refusal](err); refusal == nil {
				t.Fatalf("a recording took weights on the CPU: %v", err)
			}
			if len(tr.inputs.IDs) > 0 {
				tr.checkBadIDs()
			}
		})
	}
}
