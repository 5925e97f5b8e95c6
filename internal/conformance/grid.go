package conformance

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/view"
	"github.com/ggmlcap/ggmlcap/routing"
)

// grid is type x entry point x route, at ragged sizes.
func (s *suite) grid(t *testing.T) {
	cases := cross(ggml.WeightTypes(), everyRoute)
	if s.Depth != Whole {
		cases = s.covering(cases)
	}
	s.runAll(t, s.device, cases)
	if s.untuned != s.device {
		types := s.types(ggml.Q4_K, ggml.Q8_0, ggml.F16, ggml.F32)
		parallel(t, "untuned", func(t *testing.T) { s.runAll(t, s.untuned, cross(types, everyRoute)) })
	}
}

// covering picks cases, most new traits first, until it has every trait that any of them has.
func (s *suite) covering(cases []testCase) (picked []testCase) {
	rand.New(rand.NewPCG(s.Seed, 0)).Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
	traits := make([]map[string]bool, len(cases))
	for i, c := range cases {
		traits[i] = s.traits(c)
	}
	for {
		best := 0
		for i := range traits {
			if len(traits[i]) > len(traits[best]) {
				best = i
			}
		}
		if len(traits[best]) == 0 {
			return picked
		}
		picked = append(picked, cases[best])
		for trait := range traits[best] {
			for _, others := range traits {
				delete(others, trait)
			}
		}
	}
}

// traits names what a case reaches: its decoder, its route, and each schedule with each of its parameters.
func (s *suite) traits(c testCase) map[string]bool {
	plan, decoder := s.device.Plan(c.request), c.request.Type.String()
	traits := map[string]bool{decoder: true, string(plan.Route): true}
	for _, launch := range plan.Device.Program.Launches {
		traits[launch.Kernel.Name] = true
		for _, parameter := range launch.Kernel.Parameters {
			if _, err := ggml.ParseType(parameter.Value); err != nil {
				traits[fmt.Sprint(launch.Kernel.Name, parameter)] = true
			}
		}
	}
	return traits
}

// golden multiplies and gathers the blocks that ggml wrote and decoded, straight from their mapped file.
func (s *suite) golden(t *testing.T) {
	const rows, cols, maxTokens = 13, 768, 11
	model, err := ggml.Open(filepath.Join(s.Testdata, "golden", "blocks.gguf"))
	must(t, err)
	closeAtEnd(t, model)
	floats := func(name string) []float32 {
		data, err := model.Data(name)
		must(t, err)
		return view.As[float32](data)
	}
	x := floats("x")

	for index, weights := range ggml.WeightTypes() {
		blocks, err := model.Blocks(weights.String() + ".w")
		must(t, err)
		want := floats(weights.String() + ".y")
		for tokens := uint32(1); tokens <= maxTokens; tokens++ {
			if s.Depth != Whole && (uint64(index)+s.Seed)%maxTokens != uint64(tokens-1) {
				continue
			}
			c := at(dense, tokens).on(weights, shape{rows: rows, cols: cols})
			parallel(t, c.name, func(t *testing.T) {
				tr := planTrial(t, s.device, c.request)
				tr.inputs = reference.Inputs{W: blocks, X: x[:tokens*cols]}
				tr.compareWith(want, tr.run()[0])
			})
		}
		for _, name := range []string{".", ".sweep_"} {
			table, err := model.Blocks(weights.String() + name + "w")
			if err != nil || s.Depth != Whole && index%8 != int(s.Seed%8) {
				continue // only the codebook types have a sweep
			}
			decoded := floats(weights.String() + name + "dequant")
			c := at(gather, table.Rows).on(weights, shape{rows: table.Rows, cols: table.Cols})
			parallel(t, c.name, func(t *testing.T) {
				tr := planTrial(t, s.device, c.request)
				tr.inputs.W = table
				for row := range table.Rows {
					tr.inputs.IDs = append(tr.inputs.IDs, row)
				}
				tr.compareWith(decoded, tr.run()[0])
			})
		}
	}
}

// compareWith judges an output against stored values, within the reference's bounds.
func (tr *trial) compareWith(want, output []float32) {
	tr.t.Helper()
	expected, err := reference.Product(tr.product, &tr.inputs, tr.contract(), reference.Sample{})
	must(tr.t, err)
	for i := range expected[0].Values {
		expected[0].Values[i] = float64(want[i])
	}
	tr.compare(routing.Y, expected[0], output)
}

// edges makes each dimension in turn as short and as ragged as it can be.
func (s *suite) edges(t *testing.T) {
	var cases []testCase
	for _, weights := range s.types(ggml.Q8_0, ggml.Q4_K, ggml.Q6_K, ggml.MXFP4, ggml.IQ2_XS, ggml.F16, ggml.F32) {
		block := weights.BlockValues()
		sizes := []shape{{33, oddBlocks(weights, 96), 4, 2}, {1, max(block, 32), 1, 1}}
		if s.Depth == Whole {
			sizes = append(sizes, shape{10, block, 2, 2}, shape{12, 2 * block, 3, 1}, shape{17, 512, 9, 9}, shape{257, oddBlocks(weights, 1100), 2, 1})
		}
		for _, size := range sizes {
			for _, v := range append([]variant{at(dense, 50)}, everySchedule...) {
				c := v.sized(weights, size)
				// Rows of under 32 values cannot be grouped by expert.
				if size.cols >= 32 || v.entrypoint != pooled && v.entrypoint != pooledPair {
					cases = append(cases, c)
				}
			}
		}
	}
	s.runAll(t, s.device, cases)
}

// counts takes each count past 16 bits, where a grid's y and z axes end, and has many experts and slots.
func (s *suite) counts(t *testing.T) {
	const past16Bits = 70_000
	narrow := func(rows, matrices, topK uint32) shape { return shape{rows, 32, matrices, topK} }
	cases := []testCase{
		at(gather, past16Bits).sized(ggml.Q8_0, narrow(past16Bits, 1, 1)),
		at(expertAuto, 135).sized(ggml.Q8_0, narrow(9, 1100, 22)),
		at(expertAuto, 2).sized(ggml.Q8_0, narrow(9, 1100, 22)),
	}
	if s.Depth == Whole {
		groupedExperts := uint32(past16Bits)
		if s.target.Backend == routing.CUDA {
			groupedExperts = 8192 // its stated limit
		}
		for _, c := range []struct {
			variant
			shape
		}{
			{at(dense, 1), narrow(16*past16Bits, 1, 1)},
			{at(dense, 9), narrow(past16Bits, 1, 1)},
			{at(dense, past16Bits), narrow(3, 1, 1)},
			{at(dense, 8*past16Bits, anyCount), narrow(3, 1, 1)},
			{at(dense, 2), shape{3, past16Bits * 32, 1, 1}},
			{at(dense, 9), shape{3, past16Bits * 32, 1, 1}},
			{at(gateUp, past16Bits), narrow(3, 1, 1)},
			{at(permuted, past16Bits), narrow(3, 1, 1)},
			{at(batchedMv, 1), narrow(3, past16Bits, 1)},
			{at(batchedMm, 9), narrow(3, past16Bits, 1)},
			{at(expertAuto, 8192), narrow(9, 512, 10)},
			{at(expertMv, 8192), narrow(9, 512, 10)},
			{at(swiGLU, 8192), narrow(9, 512, 10)},
			{at(pooled, past16Bits, slotted), narrow(3, 2, 2)},
			{at(expertAuto, 35), narrow(9, 1100, 22)},
			{at(expertAuto, 33), narrow(3, groupedExperts, 4)},
			{at(expertAuto, 700), narrow(3, 8192, 32)},
			{at(expertMv, 33), narrow(3, past16Bits, 4)},
			{at(expertAuto, 33), narrow(3, 300, 300)},
		} {
			cases = append(cases, c.sized(ggml.Q8_0, c.shape))
		}
	}
	s.runAll(t, s.device, cases)
}

// modelShapes reaches the tiles and the splits of K that planners keep for large products.
func (s *suite) modelShapes(t *testing.T) {
	types, tokens := s.types(ggml.Q4_K, ggml.Q6_K), []uint32{1, 5, 17}
	sizes := []shape{{1030, 2304, 1, 1}}
	if s.onGPU() {
		types, tokens = s.types(ggml.Q4_K, ggml.Q6_K, ggml.Q8_0, ggml.MXFP4, ggml.F16), []uint32{1, 2, 8, 16, 24, 64, 200, 1000}
		sizes = []shape{{576, 1536, 1, 1}, {1024, 4096, 1, 1}, {4100, 14336, 1, 1}, {14336, 2816, 1, 1}, {18944, 5120, 1, 1}}
	}
	var cases []testCase
	for _, weights := range types {
		for _, count := range tokens {
			for _, size := range sizes {
				cases = append(cases, at(dense, count).sized(weights, size))
			}
			if s.onGPU() {
				cases = append(cases, at(gateUp, count).sized(weights, shape{5632, 2048, 1, 1}),
					at(expertAuto, count).sized(weights, shape{768, 2048, 32, 8}), at(expertAuto, count).sized(weights, shape{4100, 2560, 5, 4}))
			}
		}
	}
	s.runAll(t, s.untuned, cases)
}

// shortRows has rows too short for a whole block's warps, in batches as attention has them.
func (s *suite) shortRows(t *testing.T) {
	if !s.onGPU() {
		return
	}
	s.runAll(t, s.device, []testCase{
		at(batchedMv, 1).sized(ggml.Q8_0, shape{515, 128, 37, 1}), at(batchedMv, 7, bias).sized(ggml.Q4_K, shape{133, 512, 37, 1}),
		at(gateUp, 3).sized(ggml.Q6_K, shape{9001, 256, 1, 1}), at(dense, 8).sized(ggml.F16, shape{9001, 200, 1, 1}),
		// Several such rows are staged by one warp.
		at(batchedMm, 21, strided).sized(ggml.Q8_0, shape{61, 96, 11, 1}), at(permuted, 139).sized(ggml.Q4_K, shape{61, 256, 1, 1}),
		at(expertAuto, 141).sized(ggml.Q4_0, shape{61, 96, 13, 11}), at(pooled, 67, slotted).sized(ggml.Q5_1, shape{61, 352, 5, 3}),
		// Several such matrices are loaded in each of several pieces.
		at(expertAuto, 8, padded).sized(ggml.Q8_0, shape{515, 160, 61, 8}),
	})
}

// longRows has a GPU's rings of buffers go round several times, in products small enough for a sanitizer.
func (s *suite) longRows(t *testing.T) {
	if !s.onGPU() {
		return
	}
	long, veryLong := shape{77, 65 * 256, 3, 2}, shape{77, 257 * 256, 1, 1}
	s.runAll(t, s.device, []testCase{
		at(dense, 1).sized(ggml.Q6_K, veryLong), at(dense, 7).sized(ggml.Q4_K, veryLong),
		at(dense, 13).sized(ggml.Q6_K, long), at(dense, 61, simd).sized(ggml.Q8_0, long), at(gateUp, 150).sized(ggml.Q5_K, long),
		at(expertAuto, 35).sized(ggml.IQ4_XS, long),
		// These lengths take nine and ten warps.
		at(dense, 5).sized(ggml.Q2_K, shape{77, 9 * 256, 1, 1}), at(gateUp, 2).sized(ggml.Q5_0, shape{77, 311 * 32, 1, 1}),
		// Sixteen of these rows are more than CUDA copies to the device at once.
		at(dense, 1).sized(ggml.F32, shape{19, 70001, 1, 1}),
	})
}
