package ggml

import "math"

// RoundToBF16 returns the bits of the nearest bfloat16, with ties to even.
func RoundToBF16(value float32) uint16 {
	const infinity, quiet = 0x7f800000, 0x40
	word := math.Float32bits(value)
	if word&math.MaxInt32 > infinity {
		return uint16(word>>16) | quiet
	}
	return uint16((word + 0x7fff + word>>16&1) >> 16)
}
