package conformance

import (
	"testing"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

const relayingCores = 6

// fewCores plans for a CUDA card of a few multiprocessors. There small products take several waves of tiles and
// relay the last ones, or at few tokens give each cluster several batches of rows.
func (s *suite) fewCores(t *testing.T) {
	if s.target.Backend != routing.CUDA {
		return
	}
	config, target := s.Device, s.target.Clone()
	target.Cores, config.Target = relayingCores, &target
	s.runAll(t, open(t, config), append(relayedCases(), manyBatchCases()...))
}

func relayedCases() []testCase {
	return []testCase{
		at(dense, 21, bias).sized(ggml.Q4_K, shape{1555, 33 * 256, 1, 1}),
		at(dense, 203).sized(ggml.Q6_K, shape{1701, 15 * 256, 1, 1}),
		at(dense, 27, simd).sized(ggml.Q8_0, shape{61, 301 * 32, 1, 1}),
		at(gateUp, 150, bias).sized(ggml.IQ4_XS, shape{419, 17 * 256, 1, 1}),
		at(batchedMm, 99, strided).sized(ggml.Q5_0, shape{121, 201 * 32, 7, 1}), at(dense, 45).sized(ggml.F32, shape{419, 4001, 1, 1}),
	}
}

func manyBatchCases() []testCase {
	return []testCase{
		at(dense, 7, bias).sized(ggml.Q4_K, shape{4711, 11 * 256, 1, 1}), at(dense, 1).sized(ggml.Q2_K, shape{9403, 13 * 256, 1, 1}),
		at(gateUp, 3).sized(ggml.Q5_0, shape{2203, 171 * 32, 1, 1}),
		// One cluster goes on from the first matrix to the second.
		at(batchedMv, 5).sized(ggml.Q8_0, shape{1103, 93 * 32, 2, 1}),
	}
}
