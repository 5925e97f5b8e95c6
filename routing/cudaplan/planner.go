// Package cudaplan chooses kernels and geometry for NVIDIA GPUs.
package cudaplan

import (
	"math"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Wgmma is Hopper's warpgroup matrix unit, together with its copy engine and block clusters.
// Without it, tiles use mma.sync.
const Wgmma routing.Feature = "wgmma"

// maxIndex bounds rows, columns and output rows, so that kernels can count them in 32 bits.
const maxIndex = math.MaxInt32

// Planner plans for CUDA targets.
type Planner struct{}

// Limits returns the limits of a GPU with this much memory, and this much shared memory for one block.
func Limits(memoryBytes uint64, sharedBytes uint32) routing.Limits {
	return routing.Limits{
		BufferBytes: memoryBytes,
		MemoryBytes: memoryBytes,
		Threads:     1024,
		SharedBytes: sharedBytes,
		Grid:        [3]uint32{math.MaxInt32, math.MaxUint16, math.MaxUint16},
	}
}

// Targets lists an A100 40GB and an H100 SXM.
func (Planner) Targets() []routing.Target {
	return []routing.Target{
		{
			Name: "cuda-sm80", Backend: routing.CUDA, Limits: Limits(39<<30, 163<<10), Cores: 108, ReadBytesPerSecond: 1555e9,
			Features: []routing.Feature{CuBLASLt},
		},
		{
			Name: "cuda-sm90", Backend: routing.CUDA, Limits: Limits(79<<30, 227<<10), Cores: 132, ReadBytesPerSecond: 3180e9,
			Features: []routing.Feature{Wgmma, CuBLASLt},
		},
	}
}

// Knobs lists what can be tuned.
func (Planner) Knobs(*routing.Target) []routing.Knob {
	return []routing.Knob{flightKnob, warpgroupsKnob, SmallProductKnob}
}

// ResidentBytes is the size of a repacked stack.
func (Planner) ResidentBytes(_ *routing.Target, stack ggml.Stack) uint64 {
	return boundedProduct(LayoutOf(routing.Part{Stack: stack}).MatrixBytes, uint64(stack.Matrices))
}

// Product schedules one part of a product.
func (Planner) Product(target *routing.Target, product *routing.Product, part routing.Part) (routing.Schedule, error) {
	if max(uint64(product.Weights.Rows), uint64(product.Weights.Cols), product.OutputRows()) > maxIndex {
		return routing.Schedule{}, routing.Refuse(routing.InvalidDimensions,
			"CUDA kernels take at most %d rows, columns or output rows; split the op", maxIndex)
	}
	j := job{target, product, LayoutOf(part)}
	switch {
	case product.Form == routing.Gather:
		return j.gather(), nil
	case j.groupsExperts() && part.Matrices > maxGroupedExperts:
		return routing.Schedule{}, routing.Refuse(routing.InvalidDimensions,
			"CUDA groups at most %d experts, not %d; use expert_force_mv", maxGroupedExperts, part.Matrices)
	case j.usesTiles():
		return j.tiles(j.cheapestTile())
	default:
		return j.matvec(j.matvecShape())
	}
}

// job is one part of a product on one target.
type job struct {
	target *routing.Target
	*routing.Product
	layout Layout
}

func (j job) groupsExperts() bool { return j.Form == routing.Experts && j.Route.IsMatrix() }

// projections counts the weight stacks that one launch reads.
func (j job) projections() uint32 { return 1 + arith.Flag(j.Pair == routing.GateUp) }

func tooManyTiles() error {
	return routing.Refuse(routing.InvalidDimensions, "the product has more than %d tiles or padded rows; split the op", maxIndex)
}
