package cudaplan

import (
	"math"
	"math/bits"

	"github.com/ggmlcap/ggmlcap/routing"
)

// boundedProduct leaves a size that overflows past every limit, with room to round it up.
func boundedProduct(a, b uint64) uint64 { return min(routing.SaturatingMul(a, b), 1<<62) }

// geometry lays blocks along x, the only axis that may pass 65,535.
func geometry(blocks uint64, threads, sharedBytes uint32) routing.Geometry {
	return routing.Geometry{
		Grid:        [3]uint32{uint32(min(blocks, math.MaxUint32)), 1, 1},
		Threads:     [3]uint32{threads, 1, 1},
		SharedBytes: sharedBytes,
	}
}

// divisor lets a kernel divide a number below 2^31 by multiplying, after Granlund and Montgomery.
type divisor struct {
	Value, Multiplier, Shift uint32
}

// divisorOf takes a value of at most 2^31. Of 0 it gives a divisor that is only good for its value.
func divisorOf(value uint32) divisor {
	if value == 0 {
		return divisor{}
	}
	shift := uint32(bits.Len32(value - 1))
	return divisor{value, uint32((1<<shift-uint64(value))<<32/uint64(value) + 1), shift}
}
