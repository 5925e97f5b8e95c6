package synth

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/ggmlcap/ggmlcap/ggml"
)

// weightDeviation is about that of a trained model's weights.
const weightDeviation = 1.0 / 32

// halfScale says where a block keeps its F16 scale, and how to choose it.
type halfScale struct {
	offset int
	// spread is about the deviation of the values of random codes at scale 1.
	spread float32
	// minimum is the ratio to the scale of the F16 after it, which centres the values. It is 0 if there is none.
	minimum float32
}

var halfScales = map[ggml.Type]halfScale{
	ggml.Q1_0: {0, 1, 0}, ggml.Q2_0: {0, 1.2, 0}, ggml.TQ1_0: {52, 0.8, 0}, ggml.TQ2_0: {64, 1.2, 0},
	ggml.Q4_0: {0, 4.6, 0}, ggml.Q4_1: {0, 4.6, -7.5}, ggml.Q5_0: {0, 9.2, 0}, ggml.Q5_1: {0, 9.2, -15.5},
	ggml.Q8_0: {0, 74, 0}, ggml.Q2_K: {80, 14, 1.5}, ggml.Q3_K: {108, 43, 0}, ggml.Q4_K: {0, 260, 7.5},
	ggml.Q5_K: {0, 530, 15.5}, ggml.Q6_K: {208, 1370, 0}, ggml.IQ4_NL: {0, 68, 0}, ggml.IQ4_XS: {0, 1250, 0},
	ggml.IQ1_S: {0, 7.5, 0}, ggml.IQ1_M: {0, 7.5, 0}, ggml.IQ2_XXS: {0, 55, 0}, ggml.IQ2_XS: {0, 55, 0},
	ggml.IQ2_S: {0, 55, 0}, ggml.IQ3_XXS: {0, 140, 0}, ggml.IQ3_S: {0, 140, 0},
}

// Blocks returns a valid stack filled as by Fill. Any padding between its matrices is 0xFF, which decodes to NaN.
func Blocks(stack ggml.Stack, seed uint64) ggml.Blocks {
	data := make([]byte, stack.Bytes())
	size := stack.MatrixBytes()
	Fill(stack.Type, data[:size*uint64(stack.Matrices)], seed)
	if stack.Stride > size {
		for matrix := uint64(stack.Matrices) - 1; matrix > 0; matrix-- {
			start := matrix * stack.Stride
			copy(data[start:][:size], data[matrix*size:])
			for i := start - stack.Stride + size; i < start; i++ {
				data[i] = 0xff
			}
		}
	}
	return ggml.Blocks{Stack: stack, Data: data}
}

// Fill writes whole random blocks of a weight type. Their values are finite, with mean near 0 and deviation near 1/32.
func Fill(t ggml.Type, data []byte, seed uint64) {
	size := int(t.BlockBytes())
	setScale := scaleSetter(t)
	inChunks(data, size*(1<<18/size), seed, func(random *source, part []byte) {
		if !t.IsQuantized() {
			fillFloats(t, part, random)
			return
		}
		random.fill(part)
		for ; len(part) >= size; part = part[size:] {
			setScale(part[:size])
		}
	})
}

func fillFloats(t ggml.Type, data []byte, random *source) {
	for size := int(t.BlockBytes()); len(data) >= size; data = data[size:] {
		switch value := random.gaussian() * weightDeviation; t {
		case ggml.F32:
			binary.LittleEndian.PutUint32(data, math.Float32bits(value))
		case ggml.F16:
			binary.LittleEndian.PutUint16(data, float16.Fromfloat32(value).Bits())
		default:
			binary.LittleEndian.PutUint16(data, ggml.RoundToBF16(value))
		}
	}
}

// scaleSetter returns a function that turns the random bits in a block's scales into plausible ones.
func scaleSetter(t ggml.Type) func(block []byte) {
	switch t {
	case ggml.MXFP4:
		return func(block []byte) { block[0] = 120 + block[0]&1 }
	case ggml.NVFP4:
		return func(block []byte) {
			for i := range 4 {
				block[i] = 2 + block[i]&7
			}
		}
	}
	rule, ok := halfScales[t]
	if !ok {
		return nil
	}
	// Scales run from half the typical one to one and a half times it, with either sign.
	var scales, minimums [256]uint16
	for i := range scales {
		scale := weightDeviation / rule.spread * (float32((64+i/2)*(1-i%2*2)) / 128)
		scales[i], minimums[i] = float16.Fromfloat32(scale).Bits(), float16.Fromfloat32(scale*rule.minimum).Bits()
	}
	if t == ggml.IQ1_M { // its scale is spread over the top nibbles of four words
		return func(block []byte) {
			scale := scales[block[49]>>4|block[51]&0xf0]
			for word := range 4 {
				block[49+2*word] = block[49+2*word]&15 | byte(scale>>(4*word))<<4
			}
		}
	}
	return func(block []byte) {
		field := block[rule.offset:]
		choice := field[0]
		binary.LittleEndian.PutUint16(field, scales[choice])
		if rule.minimum != 0 {
			binary.LittleEndian.PutUint16(field[2:], minimums[choice])
		}
	}
}
