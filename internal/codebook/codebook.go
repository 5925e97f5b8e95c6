// Package codebook holds the value tables of the IQ and FP4 formats. Every backend derives its tables from these.
package codebook

import (
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"strings"
)

// IQ4 maps the 4-bit codes of IQ4_NL and IQ4_XS to values.
var IQ4 = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

// FP4 maps the E2M1 codes of MXFP4 and NVFP4 to twice their values. The block's scale is halved to match.
var FP4 = [16]int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

// IQ1Delta is added to or taken from each grid value of IQ1_S and IQ1_M.
const IQ1Delta = 0.125

// The grids. IQ1 serves both IQ1_S and IQ1_M.
var (
	IQ1    = newGrid(iq1Entries, 8, -1, 0, 1)
	IQ2XXS = newGrid(iq2XXSEntries, 8, 8, 25, 43)
	IQ2XS  = newGrid(iq2XSEntries, 8, 8, 25, 43)
	IQ2S   = newGrid(iq2SEntries, 8, 8, 25, 43)
	IQ3XXS = newGrid(iq3XXSEntries, 4, 4, 12, 20, 28, 36, 44, 52, 62)
	IQ3S   = newGrid(iq3SEntries, 4, 1, 3, 5, 7, 9, 11, 13, 15)
)

// Grid is a list of short vectors, which blocks name by index.
type Grid struct {
	// Width is the number of values in an entry.
	Width int
	// Levels are the values that occur, ascending.
	Levels []int8
	// Codes holds each entry as indices into Levels, first value lowest: 8 of 2 bits, or 4 of 3 bits.
	Codes []uint16
	// Values holds the entries one after another.
	Values []int8
}

func newGrid(entries string, width int, levels ...int8) *Grid {
	packed, err := hex.DecodeString(strings.ReplaceAll(entries, "\n", ""))
	if err != nil {
		panic(err)
	}
	grid := &Grid{Width: width, Levels: levels, Codes: make([]uint16, len(packed)/2)}
	grid.Values = make([]int8, 0, width*len(grid.Codes))
	levelBits := bits.Len(uint(len(levels) - 1))
	for i := range grid.Codes {
		grid.Codes[i] = binary.BigEndian.Uint16(packed[2*i:])
		for j := range width {
			grid.Values = append(grid.Values, levels[grid.Codes[i]>>(j*levelBits)&(1<<levelBits-1)])
		}
	}
	return grid
}

// Entry returns the values of one entry.
func (g *Grid) Entry(index int) []int8 { return g.Values[index*g.Width:][:g.Width] }

// Signs completes the low 7 bits of stored with an eighth that makes their parity even. A set bit negates its value.
func Signs(stored uint8) uint8 {
	stored &= 0x7f
	return stored | uint8(bits.OnesCount8(stored))<<7
}
