package ggml

// The K formats: 256 values in groups, each with a small scale under the block's own.
// Each comment gives the block's fields and their sizes in bytes.

// twoBitGroup finds a group of 16 two-bit fields in 64 bytes, of which each 32 hold four planes of 32 values.
func twoBitGroup(fields []byte, group int) (codes []byte, shift uint) {
	return fields[group/8*32+group%2*16:][:16], uint(group % 8 / 2 * 2)
}

// group scales and minimums 16, codes 64, scale 2, scale of minimums 2
func decodeQ2_K(values []float32, block []byte) {
	blockScale, blockMinimum := half(block[80:]), half(block[82:])
	for group, packed := range block[:16] {
		scale, minimum := blockScale*float32(packed&15), float32(blockMinimum*float32(packed>>4))
		codes, shift := twoBitGroup(block[16:], group)
		for i, code := range codes {
			values[16*group+i] = float32(scale*float32(code>>shift&3)) - minimum
		}
	}
}

// third bits 32, codes 64, 6-bit group scales 12, scale 2
func decodeQ3_K(values []float32, block []byte) {
	blockScale, scales := half(block[108:]), block[96:108]
	for group := range 16 {
		packed := scales[group%8]>>(group/8*4)&15 | scales[8+group%4]>>(group/4*2)&3<<4
		scale := blockScale * float32(int(packed)-32)
		codes, shift := twoBitGroup(block[32:], group)
		thirdBits := block[group%2*16:][:16]
		for i, code := range codes {
			values[16*group+i] = scale * float32(int(code>>shift&3|thirdBits[i]>>(group/2)&1<<2)-4)
		}
	}
}

var noFifthBits [32]byte

// scale 2, scale of minimums 2, 6-bit group scales and minimums 12, codes 128
func decodeQ4_K(values []float32, block []byte) {
	scaleGroupsOf32(values, block, noFifthBits[:], block[16:])
}

// as Q4_K, with fifth bits 32 before the codes
func decodeQ5_K(values []float32, block []byte) {
	scaleGroupsOf32(values, block, block[16:48], block[48:])
}

func scaleGroupsOf32(values []float32, block, fifthBits, nibbles []byte) {
	blockScale, blockMinimum, packed := half(block), half(block[2:]), block[4:16]
	for group := range uint(8) {
		groupScale, groupMinimum := packed[group]&63, packed[group+4]&63
		if group >= 4 {
			groupScale = packed[group+4]&15 | packed[group-4]>>6<<4
			groupMinimum = packed[group+4]>>4 | packed[group]>>6<<4
		}
		scale, minimum := blockScale*float32(groupScale), float32(blockMinimum*float32(groupMinimum))
		out, fifthBits := values[32*group:][:32], fifthBits[:32]
		for i, code := range nibbles[group/2*32:][:32] {
			out[i] = float32(scale*float32(code>>(group%2*4)&15|fifthBits[i]>>group&1<<4)) - minimum
		}
	}
}

// low nibbles 128, high pairs of bits 64, group scales 16, scale 2
func decodeQ6_K(values []float32, block []byte) {
	blockScale := half(block[208:])
	for group, groupScale := range block[192:208] {
		scale := blockScale * float32(int8(groupScale))
		low, lowShift := block[group/8*64+group%4*16:][:16], uint(group%8/4*4)
		high, highShift := twoBitGroup(block[128:], group)
		for i, code := range low {
			values[16*group+i] = scale * float32(int(code>>lowShift&15|high[i]>>highShift&3<<4)-32)
		}
	}
}
