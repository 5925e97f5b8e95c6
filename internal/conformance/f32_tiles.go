package conformance

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ggmlcap/ggmlcap/ggml"
)

// f32Tiles tests F32 weights where CUDA's tiles take each value as two halves.
func (s *suite) f32Tiles(t *testing.T) {
	if !s.onGPU() {
		return
	}
	s.runAll(t, s.device, f32TileCases())
	if s.Depth == Sanitizer {
		return
	}
	for _, c := range f32TileCases() {
		parallel(t, c.name+",range", func(t *testing.T) {
			tr := s.newTrial(t, s.device, c.request)
			tr.scaleRows([]float32{1e15, 1, 1e-12})
			tr.verify()
		})
	}
	for _, c := range evenF32Cases() {
		parallel(t, c.name+",even", func(t *testing.T) {
			tr := s.newTrial(t, s.device, c.request)
			tr.evenOutF32(rand.New(rand.NewPCG(s.Seed, 0)))
			tr.verify()
		})
	}
}

func f32TileCases() []testCase {
	return []testCase{
		at(dense, 139, bias).sized(ggml.F32, shape{131, 2053, 1, 1}), at(dense, 37, simd).sized(ggml.F32, shape{61, 17001, 1, 1}),
		at(gateUp, 203, bias).sized(ggml.F32, shape{2103, 1031, 1, 1}), at(batchedMm, 99, strided).sized(ggml.F32, shape{515, 96, 11, 1}),
		at(expertAuto, 141, padded, scale).sized(ggml.F32, shape{203, 777, 5, 3}),
	}
}

// evenF32Cases have a K too short to be split, and one whose sums outgrow what a tensor core keeps of each term.
func evenF32Cases() []testCase {
	return []testCase{
		at(dense, 300).sized(ggml.F32, shape{1000, 128, 1, 1}), at(dense, 300, simd).sized(ggml.F32, shape{1000, 128, 1, 1}),
		at(dense, 600).sized(ggml.F32, shape{2000, 8192, 1, 1}), at(dense, 600, simd).sized(ggml.F32, shape{2000, 8192, 1, 1}),
	}
}

// evenOutF32 gives each row of weights and of activations one positive value, so that no error cancels another.
func (tr *trial) evenOutF32(random *rand.Rand) {
	tr.gaussian = false
	draw := func() float32 { return float32(math.Ldexp(1+random.Float64(), random.IntN(41)-20)) }
	for row := range slices.Chunk(tr.inputs.W.Data, int(tr.inputs.W.RowBytes())) {
		copy(row, slices.Repeat(binary.LittleEndian.AppendUint32(nil, math.Float32bits(draw())), len(row)/4))
	}
	for row := range slices.Chunk(tr.inputs.X, int(tr.product.Weights.Cols)) {
		copy(row, slices.Repeat([]float32{draw()}, len(row)))
	}
}
