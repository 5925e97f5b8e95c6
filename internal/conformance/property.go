package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// property draws requests and targets. What a plan calls executable runs as planned, twice to the same bits,
// and what it refuses the stream refuses with the same code.
func (s *suite) property(t *testing.T) {
	devices := []*ggmlcap.Device{s.device, open(t, s.withBufferLimit(smallBuffers))}
	for _, target := range capability.Targets() {
		if config := s.Device; target.Backend == s.target.Backend {
			config.Target = &target
			device, err := ggmlcap.Open(config)
			if errors.Is(err, ggmlcap.ErrUnavailable) {
				continue // the target has a feature that this device lacks
			}
			must(t, err)
			closeAtEnd(t, device)
			devices = append(devices, device)
		}
	}
	draws := 16
	if s.Depth == Whole {
		draws = 240
	}
	for index := range draws {
		random := rand.New(rand.NewPCG(s.Seed, uint64(index)))
		device, c := devices[index%len(devices)], drawCase(random)
		parallel(t, fmt.Sprintf("%d/%s/%s", index, device.Target().Name, c.name), func(t *testing.T) {
			if plan := device.Plan(c.request); !plan.Executable {
				err := newStream(t, device).Run(c.request, nil)
				if refusal, _ := errors.AsType[*routing.Refusal](err); refusal == nil || refusal.Code != plan.RejectionCode {
					t.Fatalf("the plan refuses with %s, and the stream with %v", plan.RejectionCode, err)
				}
				return
			}
			tr := s.newTrial(t, device, c.request)
			tr.checkRepeatable()
		})
	}
}

// checkRepeatable runs twice on one stream, the second time with used workspace and scratch.
func (tr *trial) checkRepeatable() {
	tr.t.Helper()
	stream, staged := newStream(tr.t, tr.device), tr.stage()
	must(tr.t, tr.send(stream, staged))
	first := staged.outputs()
	tr.judge(first)
	staged.refill()
	must(tr.t, tr.send(stream, staged))
	for i, output := range staged.outputs() {
		sameBits(tr.t, "a second run of "+tr.kernels(), output, first[i])
	}
	if tr.plan.Device.BatchInvariant && tr.product.Tokens > 1 {
		tr.checkInvariance(first[0])
	}
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func drawCase(random *rand.Rand) testCase {
	weights := pick(random, ggml.WeightTypes()...)
	size := shape{rows: 1 + random.Uint32N(pick[uint32](random, 20, 140, 600)), matrices: 1 + random.Uint32N(9)}
	size.cols = weights.BlockValues() * (1 + random.Uint32N(800/weights.BlockValues()))
	size.topK = 1 + random.Uint32N(min(size.matrices, 4))

	v := variant{entrypoint: pick(random, capability.WeightEntrypoints()...), tokens: 1 + random.Uint32N(pick[uint32](random, 8, 70))}
	settings := []setting{exact, anyCount, otherNr2, simd, bias, noWidth, mvExt, small}
	switch v.entrypoint {
	case batchedMv:
		v.tokens = 1 + random.Uint32N(routing.MaxWidth+1)
	case batchedMm:
		v.tokens += routing.MaxWidth - 1
		settings = append(settings, strided)
	case pooled:
		settings = append(settings, slotted, early, scale, padded)
	case expertAuto, expertMv, pooledPair, swiGLU:
		settings = append(settings, early, scale, padded)
	}
	for _, setting := range settings {
		if random.IntN(4) == 0 {
			v.settings = append(v.settings, setting)
		}
	}
	if random.IntN(8) == 0 {
		v.settings = append(v.settings, pick(random, mistakes...))
	}
	return v.sized(weights, size)
}

var mistakes = []setting{
	{"no_rows", func(r *capability.Request) { r.Invocation.N = 0 }},
	{"integers", func(r *capability.Request) { r.Type = ggml.I32 }},
	{"part_block", func(r *capability.Request) { r.Type, r.Invocation.K = ggml.Q4_K, 704 }},
	{"other_workload", func(r *capability.Request) { r.Workload = capability.DecodeSingle }},
	{"vast", func(r *capability.Request) { r.Invocation.N, r.Invocation.K = 1<<31, 1<<31 }},
}
