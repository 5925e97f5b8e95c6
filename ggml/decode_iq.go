package ggml

import (
	"math"

	"github.com/x448/float16"

	"github.com/ggmlcap/ggmlcap/internal/codebook"
)

// The codebook formats. Below IQ4, a block is 32 runs of 8 values, each taken from a grid.
// Each comment gives the block's fields and their sizes in bytes.

func signEntry(values []float32, entry []int8, signs uint8, scale float32) {
	for i, level := range entry {
		values[i] = math.Float32frombits(math.Float32bits(scale*float32(level)) ^ uint32(signs>>i)<<31)
	}
}

func shiftEntry(values []float32, entry []int8, down bool, scale float32) {
	delta := float32(codebook.IQ1Delta)
	if down {
		delta = -delta
	}
	for i, level := range entry {
		values[i] = scale * (float32(level) + delta)
	}
}

// odd returns 2n+1, the factor that an IQ group scale of n stands for.
func odd[T int | uint16 | uint32](n T) float32 { return float32(2*n + 1) }

// scale 2, indices 32, then 8 words of 2: four 3-bit index tops, 3-bit scale, shift sign
func decodeIQ1_S(values []float32, block []byte) {
	scale := half(block)
	for run := range 32 {
		word := le16(block[34+run/4*2:])
		index := int(block[2+run]) | int(word>>(run%4*3)&7)<<8
		shiftEntry(values[8*run:], codebook.IQ1.Entry(index), word>>15 != 0, scale*odd(word>>12&7))
	}
}

// indices 32, nibbles of index top and shift sign 16, then 4 words of 2: four 3-bit scales, a nibble of the scale
func decodeIQ1_M(values []float32, block []byte) {
	var scaleBits uint16
	for word := range 4 {
		scaleBits |= le16(block[48+2*word:]) >> 12 << (4 * word)
	}
	scale := float16.Frombits(scaleBits).Float32()
	for run := range 32 {
		top := nibble(block[32:], run)
		groupScale := le16(block[48+run/8*2:]) >> (run % 8 / 2 * 3) & 7
		shiftEntry(values[8*run:], codebook.IQ1.Entry(int(block[run])|top&7<<8), top&8 != 0, scale*odd(groupScale))
	}
}

// scale 2, then 8 groups: indices 4, a word of 4 with four 7-bit signs and a 4-bit scale
func decodeIQ2_XXS(values []float32, block []byte) {
	scale := half(block) / 8
	for run := range 32 {
		group := block[2+run/4*8:]
		word := le32(group[4:])
		signs := codebook.Signs(uint8(word >> (run % 4 * 7)))
		signEntry(values[8*run:], codebook.IQ2XXS.Entry(int(group[run%4])), signs, scale*odd(word>>28))
	}
}

// scale 2, 32 words of 2 with a 9-bit index and 7 signs, 4-bit scales 8
func decodeIQ2_XS(values []float32, block []byte) {
	scale := half(block) / 8
	for run := range 32 {
		word := le16(block[2+2*run:])
		signs := codebook.Signs(uint8(word >> 9))
		signEntry(values[8*run:], codebook.IQ2XS.Entry(int(word&511)), signs, scale*odd(nibble(block[66:], run/2)))
	}
}

// scale 2, indices 32, signs 32, 2-bit index tops 8, 4-bit scales 8
func decodeIQ2_S(values []float32, block []byte) {
	scale := half(block) / 8
	for run := range 32 {
		index := int(block[2+run]) | int(block[66+run/4]>>(run%4*2)&3)<<8
		signEntry(values[8*run:], codebook.IQ2S.Entry(index), block[34+run], scale*odd(nibble(block[74:], run/2)))
	}
}

// scale 2, indices 64, 8 words of 4 with four 7-bit signs and a 4-bit scale
func decodeIQ3_XXS(values []float32, block []byte) {
	scale := half(block) / 4
	for quad, index := range block[2:66] {
		word := le32(block[66+quad/8*4:])
		signs := codebook.Signs(uint8(word>>(quad%8/2*7))) >> (quad % 2 * 4)
		signEntry(values[4*quad:], codebook.IQ3XXS.Entry(int(index)), signs, scale*odd(word>>28))
	}
}

// scale 2, indices 64, index top bits 8, signs 32, 4-bit scales 4
func decodeIQ3_S(values []float32, block []byte) {
	scale := half(block)
	for quad, low := range block[2:66] {
		index := int(low) | int(block[66+quad/8]>>(quad%8)&1)<<8
		signs := uint8(nibble(block[74:], quad))
		signEntry(values[4*quad:], codebook.IQ3S.Entry(index), signs, scale*odd(nibble(block[106:], quad/8)))
	}
}

// scale 2, codes 16
func decodeIQ4_NL(values []float32, block []byte) {
	lookUpNibbles(values, block[2:], &codebook.IQ4, half(block))
}

// scale 2, top two bits of group scales 2, their low nibbles 4, codes 8 x 16
func decodeIQ4_XS(values []float32, block []byte) {
	scale, tops := half(block), int(le16(block[2:]))
	for group := range 8 {
		groupScale := nibble(block[4:], group) | tops>>(2*group)&3<<4
		lookUpNibbles(values[32*group:], block[8+16*group:][:16], &codebook.IQ4, scale*float32(groupScale-32))
	}
}
