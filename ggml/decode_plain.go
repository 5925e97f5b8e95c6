package ggml

import (
	"math"

	"github.com/ggmlcap/ggmlcap/internal/codebook"
)

// The formats with one level of scales. Each comment gives the block's fields and their sizes in bytes.

// scale 2, signs 16
func decodeQ1_0(values []float32, block []byte) {
	scale := half(block)
	choices := [2]float32{-scale, scale}
	for i := range values {
		values[i] = choices[block[2+i/8]>>(i%8)&1]
	}
}

// scale 2, codes 16
func decodeQ2_0(values []float32, block []byte) {
	scale := half(block)
	for i := range values {
		values[i] = float32(int(block[2+i/4]>>(i%4*2)&3)-1) * scale
	}
}

var q4Levels = [16]int8{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}

// scale 2, codes 16
func decodeQ4_0(values []float32, block []byte) {
	lookUpNibbles(values, block[2:], &q4Levels, half(block))
}

// scale 2, minimum 2, codes 16
func decodeQ4_1(values []float32, block []byte) {
	scaleFiveBits(values, block[4:], 0, 0, half(block))
	add(values, half(block[2:]))
}

// scale 2, fifth bits 4, codes 16
func decodeQ5_0(values []float32, block []byte) {
	scaleFiveBits(values, block[6:], le32(block[2:]), 16, half(block))
}

// scale 2, minimum 2, fifth bits 4, codes 16
func decodeQ5_1(values []float32, block []byte) {
	scaleFiveBits(values, block[8:], le32(block[4:]), 0, half(block))
	add(values, half(block[2:]))
}

func scaleFiveBits(values []float32, codes []byte, fifthBits uint32, zero int32, scale float32) {
	for i, code := range codes[:16] {
		values[i] = float32(int32(uint32(code&15)|fifthBits>>i&1<<4)-zero) * scale
		values[i+16] = float32(int32(uint32(code>>4)|fifthBits>>(i+16)&1<<4)-zero) * scale
	}
}

func add(values []float32, addend float32) {
	for i := range values {
		values[i] += addend
	}
}

// scale 2, values 32
func decodeQ8_0(values []float32, block []byte) {
	scale := half(block)
	for i, code := range block[2:] {
		values[i] = float32(int8(code)) * scale
	}
}

// E8M0 scale 1, codes 16
func decodeMXFP4(values []float32, block []byte) {
	halvedScale := float32(math.Ldexp(1, int(block[0])-128))
	lookUpNibbles(values, block[1:], &codebook.FP4, halvedScale)
}

// UE4M3 scales 4, codes 4 x 8
func decodeNVFP4(values []float32, block []byte) {
	for group, scale := range block[:4] {
		lookUpNibbles(values[16*group:], block[4+8*group:][:8], &codebook.FP4, unsignedE4M3(scale)/2)
	}
}

func unsignedE4M3(code byte) float32 {
	exponent, mantissa := code>>3&15, uint32(code&7)
	switch {
	case code == 0x7f: // the format's NaN, which ggml reads as zero
		return 0
	case exponent == 0:
		return float32(mantissa) / 512
	default:
		return float32((8+mantissa)<<exponent) / 1024
	}
}

// five trits a byte 32 + 16, four trits a byte 4, scale 2
func decodeTQ1_0(values []float32, block []byte) {
	scale := half(block[52:])
	scaleTrits(values[:160], block[:32], scale)
	scaleTrits(values[160:240], block[32:48], scale)
	scaleTrits(values[240:], block[48:52], scale)
}

// scaleTrits reads each byte as a base-3 fraction: first the leading digit of every byte, then the next.
func scaleTrits(values []float32, codes []byte, scale float32) {
	for power := byte(1); len(values) > 0; power, values = power*3, values[len(codes):] {
		for i, code := range codes {
			values[i] = float32(int(code*power)*3>>8-1) * scale
		}
	}
}

// codes 64, scale 2
func decodeTQ2_0(values []float32, block []byte) {
	scale := half(block[64:])
	for group := range 16 {
		codes, shift := twoBitGroup(block, group)
		for i, code := range codes {
			values[16*group+i] = float32(int(code>>shift&3)-1) * scale
		}
	}
}
