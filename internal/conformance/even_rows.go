package conformance

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/ggmlcap/ggmlcap/ggml"
)

// evenBlocks draws, for a type, one block whose weights are all equal.
var evenBlocks = map[ggml.Type]func(*rand.Rand) []byte{
	ggml.Q4_1: func(r *rand.Rand) []byte {
		scale, codes := drawHalf(r, -5-r.IntN(15), 1), drawFields(r, 4, 16)
		if r.IntN(2) == 0 { // the minimum ranges from about the scale to far more than any code can cancel
			return slices.Concat(scale, drawHalf(r, -5+r.IntN(5), -1), codes)
		}
		scale = drawHalf(r, -5, 1) // the minimum, of up to 1, cancels the codes as nearly as a half can
		cancelling := -float16.Frombits(binary.LittleEndian.Uint16(scale)).Float32() * float32(codes[0]&15)
		return slices.Concat(scale, binary.LittleEndian.AppendUint16(nil, float16.Fromfloat32(cancelling).Bits()), codes)
	},
	ggml.Q4_K: func(r *rand.Rand) []byte {
		scale, minimum := byte(r.IntN(64)), byte(r.IntN(64))
		sixBits := []byte{scale | scale>>4<<6, minimum | minimum>>4<<6, scale&15 | minimum<<4}
		block := slices.Concat(drawHalf(r, -14, 1), drawHalf(r, -13+r.IntN(4), 1))
		for _, packed := range sixBits {
			block = append(block, packed, packed, packed, packed)
		}
		return append(block, drawFields(r, 4, 128)...)
	},
	ggml.Q6_K: func(r *rand.Rand) []byte {
		return slices.Concat(drawFields(r, 4, 128), drawFields(r, 2, 64), drawFields(r, 8, 16), drawHalf(r, -8, 1))
	},
	ggml.IQ4_XS: func(r *rand.Rand) []byte {
		return slices.Concat(drawHalf(r, -8, 1), drawFields(r, 2, 2), drawFields(r, 4, 4), drawFields(r, 4, 128))
	},
}

func drawHalf(r *rand.Rand, exponent int, sign float64) []byte {
	value := float16.Fromfloat32(float32(sign * math.Ldexp(1+r.Float64(), exponent)))
	return binary.LittleEndian.AppendUint16(nil, value.Bits())
}

// drawFields fills bytes with one value of that many bits.
func drawFields(r *rand.Rand, bits, count int) []byte {
	return bytes.Repeat([]byte{byte(r.IntN(1<<bits) * (255 / (1<<bits - 1)))}, count)
}

// evenRows multiplies rows of equal weights by activations that a half holds as badly as it can. No rounding error
// cancels another there, so the contract allows for one rounding of each factor and no more.
func (s *suite) evenRows(t *testing.T) {
	const almostHalfway, pastHalfway = 1 + 0x0.fcp-11, 1 + 0x1.04p-11
	for _, weights := range s.types(ggml.Q6_K, ggml.Q4_1, ggml.Q4_K, ggml.IQ4_XS) {
		for _, v := range []variant{at(dense, 2), at(dense, 10)} {
			c := v.sized(weights, shape{2000, 256, 1, 1})
			parallel(t, c.name, func(t *testing.T) {
				tr, random := s.newTrial(t, s.device, c.request), rand.New(rand.NewPCG(s.Seed, 0))
				tr.gaussian = false
				for row := range slices.Chunk(tr.inputs.W.Data, int(tr.inputs.W.RowBytes())) {
					copy(row, bytes.Repeat(evenBlocks[weights](random), int(256/weights.BlockValues())))
				}
				for i := range tr.inputs.X {
					tr.inputs.X[i] = [...]float32{almostHalfway, pastHalfway}[i/256%2]
				}
				tr.verify()
			})
		}
	}
}
