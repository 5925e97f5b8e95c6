package cudaplan

import (
	"math"

	"github.com/ggmlcap/ggmlcap/routing"
)

func ceilDiv[T uint32 | uint64](a, b T) T {
	return a/b + T(flag(a%b != 0))
}

func roundUp[T uint32 | uint64](a, multiple T) T { return ceilDiv(a, multiple) * multiple }

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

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
