package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/routing"
)

// gemmCase is a product of any type.
type gemmCase struct {
	name                         string
	a, b, c, bias                dims
	aStrides, bStrides, cStrides dims
	transA, transB               bool
	activation                   routing.Activation
	// scaled sets alpha and beta to other values than 1.
	scaled bool
}

func (c *gemmCase) request(elementType ggml.Type) capability.Request {
	strided := func(extents, strides dims) routing.Tensor {
		described := packed(elementType, extents)
		if strides != nil {
			described.Strides = routing.NewDims(strides...)
		}
		return described
	}
	request := capability.NewTensorRequest(capability.MatMul)
	gemm := &request.Invocation.Gemm
	gemm.A, gemm.B, gemm.C = strided(c.a, c.aStrides), strided(c.b, c.bStrides), strided(c.c, c.cStrides)
	gemm.Bias, gemm.TransA, gemm.TransB, gemm.Activation = packed(elementType, c.bias), c.transA, c.transB, c.activation
	if c.scaled {
		gemm.Alpha, gemm.Beta = 0.3, -1.7
	}
	return request
}

var gemmCases = []gemmCase{
	{name: "ragged", a: dims{37, 67}, b: dims{67, 131}},
	{name: "ragged-nt", a: dims{37, 300}, b: dims{131, 300}, transB: true, bias: dims{131}, activation: routing.GELU},
	{name: "ragged-tn", a: dims{67, 70}, b: dims{67, 33}, transA: true, c: dims{70, 33}, scaled: true},
	{name: "ragged-tt", a: dims{9, 5}, b: dims{3, 9}, transA: true, transB: true, c: dims{5, 1}, activation: routing.ReLU},
	{name: "whole-tiles", a: dims{128, 512}, b: dims{512, 128}, c: dims{128}, activation: routing.GELU},
	{name: "few-rows", a: dims{5, 1024}, b: dims{1024, 160}, c: dims{1, 160}, bias: dims{160}, scaled: true, activation: routing.ReLU},
	{name: "few-rows-nt", a: dims{7, 1056}, b: dims{75, 1056}, transB: true, c: dims{7, 1}, bias: dims{75}, scaled: true},
	{name: "16-rows-nt", a: dims{2, 16, 512}, b: dims{2, 48, 512}, transB: true, activation: routing.GELU},
	{name: "row", a: dims{1, 1000}, b: dims{1000, 264}, bias: dims{264}, activation: routing.GELU},
	{name: "row-odd", a: dims{1, 301}, b: dims{301, 67}, c: dims{}, scaled: true},
	{name: "row-nt", a: dims{1, 2048}, b: dims{70, 2048}, transB: true, c: dims{70}, activation: routing.ReLU},
	{name: "row-nt-odd", a: dims{1, 333}, b: dims{19, 333}, transB: true},
	{name: "rows-of-heads", a: dims{6, 1, 64}, b: dims{6, 50, 64}, transB: true, scaled: true},
	{name: "deep-row", a: dims{2, 1, 2100}, b: dims{2, 2100, 24}, c: dims{2, 1, 1}, activation: routing.GELU},
	{name: "dot", a: dims{5000}, b: dims{5000}, bias: dims{1}},
	{name: "vector-matrices", a: dims{24}, b: dims{2, 3, 24, 8}, c: dims{3, 8}},
	{name: "matrices-vector", a: dims{2, 41, 96}, b: dims{96}, c: dims{41}, bias: dims{1}, activation: routing.ReLU},
	{name: "one-column", a: dims{3, 20, 41}, b: dims{3, 20, 1}, transA: true, c: dims{3, 41, 1}},
	{name: "outer", a: dims{40, 1}, b: dims{1, 70}},
	{name: "shared-b-2", a: dims{3, 2, 128}, b: dims{128, 40}},
	{name: "shared-b-4", a: dims{3, 4, 128}, b: dims{1, 40, 128}, transB: true, c: dims{4, 40}},
	{name: "shared-b-by-stride", a: dims{3, 128, 3}, b: dims{3, 128, 40}, bStrides: dims{0, 40, 1}, transA: true},
	{name: "shared-a", a: dims{9, 32}, b: dims{5, 32, 17}, c: dims{5, 1, 1}, scaled: true},
	{name: "crossed", a: dims{3, 1, 2, 10, 33}, b: dims{4, 1, 33, 12}, c: dims{4, 2, 10, 12}, bias: dims{12}},
	{name: "crossed-often", a: dims{20, 1, 2, 8}, b: dims{1, 3, 8, 2}},
	{name: "rank8", a: dims{2, 1, 2, 1, 2, 1, 3, 4}, b: dims{2, 1, 2, 1, 2, 4, 3}},
	{name: "padded", a: dims{20, 50}, aStrides: dims{57, 1}, b: dims{50, 70}, bStrides: dims{72, 1}, c: dims{20, 70}, cStrides: dims{71, 1}},
	{name: "padded-nt", a: dims{20, 50}, b: dims{70, 50}, bStrides: dims{64, 1}, transB: true},
	{name: "cache-view", a: dims{4, 3, 64}, aStrides: dims{64, 256, 1}, b: dims{4, 45, 64}, bStrides: dims{64, 256, 1}, transB: true},
	{name: "cache-view-row", a: dims{4, 1, 64}, b: dims{4, 45, 64}, bStrides: dims{64, 256, 1}, transB: true},
	{name: "scattered", a: dims{10, 20}, aStrides: dims{2, 23}, b: dims{20, 35}, bStrides: dims{110, 3}, c: dims{10, 35}, cStrides: dims{1, 10}},
	{name: "scattered-row", a: dims{32}, aStrides: dims{3}, b: dims{32, 35}, bStrides: dims{110, 3}},
	{name: "strided-row", a: dims{64}, aStrides: dims{3}, b: dims{35, 64}, transB: true},
	{name: "overlapping", a: dims{12, 16}, aStrides: dims{1, 1}, b: dims{16, 9}, bStrides: dims{1, 4}},
	{name: "no-depth", a: dims{3, 0}, b: dims{0, 70}, c: dims{3, 1}, bias: dims{70}, scaled: true, activation: routing.GELU},
	{name: "no-depth-row", a: dims{0}, b: dims{0, 5}},
	{name: "no-rows", a: dims{0, 4}, b: dims{4, 5}, bias: dims{5}},
	{name: "no-columns", a: dims{3, 4}, b: dims{4, 0}},
	{name: "no-batches", a: dims{0, 3, 4}, b: dims{1, 4, 5}},
}

// largeGemmCases are too slow for a simulated device.
var largeGemmCases = []gemmCase{
	{name: "70000-batches", a: dims{70000, 2, 3}, b: dims{70000, 3, 2}},
	{name: "70000-rows-alone", a: dims{70000, 1, 3}, b: dims{70000, 3, 2}},
	{name: "long", a: dims{3, 40000}, b: dims{24, 40000}, transB: true},
	{name: "long-tile", a: dims{64, 40000}, b: dims{40000, 64}, bias: dims{64}},
	{name: "large", a: dims{700, 1030}, b: dims{1030, 1100}, bias: dims{1100}, activation: routing.GELU},
	{name: "large-aligned", a: dims{600, 2048}, b: dims{1024, 2048}, transB: true, c: dims{600, 1024}, bias: dims{1024}, activation: routing.GELU},
	{name: "large-row", a: dims{4096}, b: dims{4096, 2056}},
}

func (s *suite) gemms(t *testing.T) {
	all := gemmCases
	if s.Depth != Sanitizer && !s.device.Info().Simulated {
		all = slices.Concat(all, largeGemmCases)
	}
	var cases []tensorCase
	for i, c := range all {
		for _, elementType := range s.typesFor(i) {
			cases = append(cases, tensorCase{name: c.name, request: c.request(elementType)})
		}
	}
	s.runTensorCases(t, s.device, slices.Concat(cases, gemmRangeCases()))
	// Without its features a device has only the kernels that any device can run.
	if plain := s.target.Clone(); len(plain.Features) > 0 && s.Depth != Sampled {
		config := s.Device
		plain.Features, config.Target = nil, &plain
		parallel(t, "plain", func(t *testing.T) { s.runTensorCases(t, open(t, config), cases) })
	}
}

func gemmRangeCases() (cases []tensorCase) {
	times := func(operand routing.Operand, factor float32) func(*reference.Values) {
		return func(values *reference.Values) {
			for i := range values[operand] {
				values[operand][i] *= factor
			}
		}
	}
	for _, rows := range []uint32{1, 4, 40} {
		c := gemmCase{a: dims{rows, 512}, b: dims{40, 512}, transB: true, c: dims{rows, 40}, activation: routing.GELU}
		// The sums pass half's range, and alpha brings them back.
		halves, unread := c.request(ggml.F16), c.request(ggml.F32)
		halves.Invocation.Gemm.Alpha, unread.Invocation.Gemm.Beta = 1e-4, 0
		name := fmt.Sprintf("-m%d", rows)
		cases = append(cases,
			tensorCase{"sums1e5" + name, halves, times(routing.A, 1e4)},
			tensorCase{"1e20" + name, c.request(ggml.F32), times(routing.A, 1e20)},
			tensorCase{"1e20" + name, c.request(ggml.BF16), times(routing.B, 1e20)},
			tensorCase{"beta0" + name, unread, times(routing.C, float32(math.NaN()))})
	}
	return cases
}

// gemmInvariance asks for batch invariance, and holds the last row against the same row alone.
func (s *suite) gemmInvariance(t *testing.T) {
	for i, b := range []gemmCase{{b: dims{320, 80}}, {b: dims{72, 320}, transB: true}, {b: dims{320, 1}}} {
		const rows, depth = 21, 320
		trial := func(rows uint32) *tensorTrial {
			b.a, b.scaled, b.activation = dims{rows, depth}, true, routing.GELU
			request := b.request(elementTypes[i%2])
			request.Options.BatchInvariant = true
			return s.newTensorTrial(t, s.device, request)
		}
		many, one := trial(rows), trial(1)
		one.values[routing.A] = slices.Clone(many.values[routing.A][(rows-1)*depth:])
		alone, together := one.verify()[routing.Y], many.verify()[routing.Y]
		sameBits(t, "a row alone, and in "+many.kernels(), alone, together[(rows-1)*len(alone):])
	}
}

// gemmProperty draws shapes, layouts and epilogues. Each request that is planned must run, and be right.
func (s *suite) gemmProperty(t *testing.T) {
	count := 30
	if s.Depth == Whole {
		count = 300
	}
	if s.onGPU() {
		count = 3000
	}
	random := rand.New(rand.NewPCG(s.Seed, 5))
	var cases []tensorCase
	for i := range count {
		c := drawGemm(random)
		cases = append(cases, tensorCase{name: fmt.Sprint(i), request: c.request(elementTypes[random.IntN(3)]), change: func(*reference.Values) {}})
	}
	s.runTensorCases(t, s.device, cases)
}

func drawGemm(random *rand.Rand) (c gemmCase) {
	// Libraries have other kernels for aligned operands, so half the cases have no others.
	sizes, gaps := dims{1, 1, 2, 3, 8, 16, 17, 32, 40, 65, 96, 128}, dims{0, 0, 1, 8}
	if random.IntN(2) == 0 {
		sizes, gaps = dims{8, 8, 16, 24, 64, 136}, dims{0, 8}
	}
	size := func() uint32 { return sizes[random.IntN(len(sizes))] }
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	broadcast := func(full dims) dims {
		part := slices.Clone(full)
		for axis := range part {
			if oneIn(3) {
				part[axis] = 1
			}
		}
		return part
	}
	strides := func(extents dims) dims {
		if !oneIn(3) {
			return nil
		}
		steps, next := make(dims, len(extents)), uint32(1)
		for _, axis := range random.Perm(len(extents)) {
			steps[axis], next = next, next*extents[axis]+gaps[random.IntN(len(gaps))]
		}
		return steps
	}
	matrix := func(batch dims, rows, cols uint32, transposed bool) dims {
		if transposed {
			rows, cols = cols, rows
		}
		return append(batch, rows, cols)
	}
	m, n, k, batch := size(), size(), size(), dims{2, 3}[:random.IntN(3)]
	if oneIn(3) {
		m = 1 + random.Uint32N(20)
	}
	c.transA, c.transB, c.scaled = oneIn(3), oneIn(2), oneIn(2)
	aBatch, bBatch := broadcast(batch), broadcast(batch)
	output := dims{}
	for axis := range batch {
		output = append(output, max(aBatch[axis], bBatch[axis]))
	}
	c.a, c.b = matrix(aBatch, m, k, c.transA), matrix(bBatch, k, n, c.transB)
	c.aStrides, c.bStrides = strides(c.a), strides(c.b)
	if oneIn(2) {
		c.c = broadcast(append(output, m, n))
		c.cStrides = strides(c.c)
	}
	if oneIn(2) {
		c.bias = dims{n}
	}
	c.activation = []routing.Activation{routing.NoActivation, routing.ReLU, routing.GELU}[random.IntN(3)]
	return c
}
