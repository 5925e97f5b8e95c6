package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/routing"
)

// normRequest has the optional operands whose bits are set in options, and F32 parameters if the next bit is.
func normRequest(entrypoint capability.Entrypoint, elementType ggml.Type, x, skip dims, options int) capability.Request {
	next := func() bool {
		set := options&1 != 0
		options >>= 1
		return set
	}
	request := capability.NewTensorRequest(entrypoint)
	norm, width := &request.Invocation.Norm, x[len(x)-1:]
	hasShift, hasBias, hasSum := next(), next(), next()
	norm.Mean, norm.InvStd = next(), next()
	parameterType := elementType
	if next() {
		parameterType = ggml.F32
	}
	norm.X, norm.Scale = packed(elementType, x), packed(parameterType, width)
	if hasShift {
		norm.Shift = norm.Scale
	}
	if entrypoint.AddsSkip() {
		if norm.Skip, norm.Sum = packed(elementType, skip), hasSum; hasBias {
			norm.Bias = packed(elementType, width)
		}
	}
	return request
}

const everyNormOperand = 1<<5 - 1

// normWidths reach each vector width, rows that share a group, 256 threads on a row, and rows too long for registers.
var normWidths = []uint32{1, 2, 7, 24, 64, 100, 128, 257, 1024, 1026, 4096, 4099, 5120, 14336, 40008, 70001}

func (s *suite) norms(t *testing.T) {
	var cases []tensorCase
	entrypoints := capability.NormEntrypoints()
	add := func(name string, entrypoint capability.Entrypoint, x, skip dims, options int) {
		for _, elementType := range s.typesFor(len(cases)) {
			cases = append(cases, tensorCase{name: name, request: normRequest(entrypoint, elementType, x, skip, options)})
		}
	}
	for i, width := range normWidths {
		x := dims{min(1+40000/width, 19), width}
		for j := range 2 {
			add(fmt.Sprintf("w%d", width), entrypoints[(i+3*j)%len(entrypoints)], x, x, 11*i+everyNormOperand*j)
		}
	}
	for i, skip := range []dims{{}, {1}, {40}, {5, 1}, {3, 1, 40}, {2, 1, 5, 40}, {2, 3, 1, 1}, {1, 3, 5, 40}} {
		add(fmt.Sprintf("skip%d", i), entrypoints[2+i%2], dims{2, 3, 5, 40}, skip, everyNormOperand)
	}
	add("rank8", capability.SkipRMSNorm, dims{2, 2, 2, 2, 2, 2, 2, 8}, dims{2, 1, 2, 1, 2, 1, 2, 8}, everyNormOperand)
	add("no-rows", capability.SkipLayerNorm, dims{0, 8}, dims{8}, everyNormOperand)
	if s.Depth == Whole {
		add("70000-rows", capability.LayerNorm, dims{70000, 3}, nil, everyNormOperand)
	}
	if s.Depth != Sanitizer {
		cases = append(cases, normRangeCases()...)
	}
	s.runTensorCases(t, s.device, cases)
}

func normRangeCases() (cases []tensorCase) {
	for _, c := range []struct {
		name           string
		elementType    ggml.Type
		factor, offset float32
	}{
		{"mean1e4", ggml.F32, 1, 1e4}, {"mean1e3", ggml.F16, 4, 1e3}, {"mean300", ggml.BF16, 4, 300},
		{"constant", ggml.F32, 0, 12345.678}, {"zeros", ggml.F16, 0, 0}, {"1e4", ggml.F16, 1e4, 0},
		{"1e20", ggml.F32, 1e20, 0}, {"1e20", ggml.BF16, 1e20, 0}, {"1e37", ggml.F32, 1e36, 1e37},
	} {
		for _, entrypoint := range []capability.Entrypoint{capability.RMSNorm, capability.SkipLayerNorm} {
			for _, width := range []uint32{24, 4100} {
				// One row stays as it is, beside rows that take the path for overflow.
				x := dims{3, width}
				cases = append(cases, tensorCase{
					fmt.Sprintf("%s-w%d", c.name, width), normRequest(entrypoint, c.elementType, x, dims{}, everyNormOperand&^2),
					func(values *reference.Values) {
						for i, value := range values[routing.X][width:] {
							values[routing.X][int(width)+i] = value*c.factor + c.offset
						}
					},
				})
			}
		}
	}
	return cases
}

// normInvariance holds the last of many rows against the same row alone.
func (s *suite) normInvariance(t *testing.T) {
	for i, width := range []uint32{40, 4096} {
		const rows = 300
		request := func(rows uint32) capability.Request {
			return normRequest(capability.SkipLayerNorm, elementTypes[i], dims{rows, width}, dims{width}, everyNormOperand)
		}
		many, one := s.newTensorTrial(t, s.device, request(rows)), s.newTensorTrial(t, s.device, request(1))
		one.values[routing.X] = slices.Clone(many.values[routing.X][(rows-1)*width:])
		if !many.plan.Device.BatchInvariant {
			t.Errorf("the plan does not call %s batch invariant", many.kernels())
		}
		sameBits(t, "a row alone in "+one.kernels(), one.verify()[routing.Y], many.run()[routing.Y][(rows-1)*width:])
	}
}
