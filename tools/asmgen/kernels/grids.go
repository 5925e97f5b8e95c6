package kernels

import (
	"math/bits"
	"slices"

	"github.com/ggmlcap/ggmlcap/internal/codebook"
	"github.com/ggmlcap/ggmlcap/tools/asmgen/vector"
)

// entry returns word i of a group as numbers of a grid's levels. An entry of 8 takes one gather, because its
// second word is packed into the high nibbles of its first.
func (b block) entry(grid *codebook.Grid, index *value, i int) *value {
	type key struct{ index *value }
	packed := b.Once(key{index}, func() *value {
		table := make([]uint32, len(grid.Codes))
		for at, level := range grid.Values {
			position := at % grid.Width
			table[at/grid.Width] |= uint32(slices.Index(grid.Levels, level)) << (8*(position%4) + 4*(position/4))
		}
		return b.Gather(table, index)
	})
	if grid.Width == 4 {
		return packed
	}
	return b.inBytes(packed, 4*(i%2), 4)
}

// graded maps a grid's levels by one rule where a byte's flag is clear, and by another where it is set.
func (b block) graded(grid *codebook.Grid, index *value, i int, flags *value, rule func(level, sign int8) int8) *value {
	var levels [16]int8
	for at, level := range grid.Levels {
		levels[at], levels[8+at] = rule(level, 1), rule(level, -1)
	}
	return b.lookup(levels, b.Do(vector.Or, b.entry(grid, index, i), b.Left(flags, 3)))
}

func signed(level, sign int8) int8 { return level * sign }

// shifted gives a level of IQ1 in units of its delta.
func shifted(level, sign int8) int8 { return level*(1/codebook.IQ1Delta) + sign }

// evenSigns returns the flags of word i from seven sign bits, whose parity is the eighth.
func (b block) evenSigns(field, first, i int) *value {
	stored := b.bits(field, first, 7)
	if i%2 == 0 {
		return b.flags(stored, 0)
	}
	var parities [16]byte
	for nibble := range parities {
		parities[nibble] = byte(bits.OnesCount(uint(nibble))) << 7
	}
	folded := b.Field(b.Do(vector.Xor, stored, b.Left(stored, -4)), 0, 4)
	return b.flags(b.Do(vector.Or, stored, b.Do(vector.Lookup, b.Table(parities), folded)), 4)
}

// odd returns unit × d × (2n + 1).
func (b block) odd(unit float32, d, n *value) *value {
	return b.times(b.WithFloat(vector.MulFloats, d, unit), b.With(vector.Or, b.Left(n, 1), 1))
}

// oddScale is for 4-bit numbers in a field, stride bits apart.
func oddScale(unit float32, field, first, stride int) func(block, int) *value {
	return func(b block, part int) *value { return b.odd(unit, b.half(0), b.bits(field, first+stride*part, 4)) }
}

func iq2xxsWord(b block, group, i int) *value {
	index := b.bits(2, 64*group+8*(i/2), 8)
	return b.graded(codebook.IQ2XXS, index, i, b.evenSigns(2, 64*group+32+7*(i/2), i), signed)
}

func iq2xsWord(b block, group, i int) *value {
	first := 16 * (4*group + i/2)
	return b.graded(codebook.IQ2XS, b.bits(2, first, 9), i, b.evenSigns(2, first+9, i), signed)
}

func iq2sWord(b block, group, i int) *value {
	entry := 4*group + i/2
	index := b.withBits(b.bits(2, 8*entry, 8), 8, 66, 2*entry, 2)
	return b.graded(codebook.IQ2S, index, i, b.flags(b.word(34, group), 4*i), signed)
}

func iq3xxsWord(b block, group, i int) *value {
	index := b.bits(2, 8*(groupWords*group+i), 8)
	return b.graded(codebook.IQ3XXS, index, i, b.evenSigns(66, 32*group+7*(i/2), i), signed)
}

func iq3sWord(b block, group, i int) *value {
	entry := groupWords*group + i
	index := b.withBits(b.bits(2, 8*entry, 8), 8, 66, entry, 1)
	return b.graded(codebook.IQ3S, index, i, b.flags(b.word(74, group), 4*i), signed)
}

func iq1sWord(b block, group, i int) *value {
	index := b.withBits(b.bits(2, 8*(4*group+i/2), 8), 8, 34, 16*group+3*(i/2), 3)
	return b.graded(codebook.IQ1, index, i, b.flag(b.word(34, group/2), 16*(group%2)+15), shifted)
}

func iq1sScale(b block, part int) *value {
	return b.odd(codebook.IQ1Delta, b.half(0), b.bits(34, 16*part+12, 3))
}

func iq1mWord(b block, group, i int) *value {
	entry := 4*group + i/2
	index := b.withBits(b.bits(0, 8*entry, 8), 8, 32, 4*entry, 3)
	return b.graded(codebook.IQ1, index, i, b.flag(b.word(32, entry/8), 4*(entry%8)+3), shifted)
}

// iq1mScale collects d from the top nibbles of four 16-bit words.
func iq1mScale(b block, part int) *value {
	d := b.bits(48, 12, 4)
	for nibble := 1; nibble < 4; nibble++ {
		d = b.withBits(d, 4*nibble, 48, 16*nibble+12, 4)
	}
	return b.odd(codebook.IQ1Delta, b.Float16(d, 0), b.bits(48, 16*(part/4)+3*(part%4), 3))
}
