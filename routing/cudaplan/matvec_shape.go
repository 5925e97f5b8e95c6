package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// usualWarps multiply in a block: two for each scheduler of a multiprocessor.
const usualWarps = 8

// matvecShape is one instantiation of the matvec kernel, and its grid. cuda/kernels/matvec.cu explains the names.
type matvecShape struct {
	// These fix the order of every sum, so they depend on nothing but the target, the form, the type and K.
	warps, span, segments uint32

	tokens, split  uint32
	resident       uint32 // blocks that fit on a multiprocessor
	blocksPerCore  uint32 // fewer than that leaves room for the next kernel to load its weights
	clusters       uint32 // in each window
	strips, stages uint32
}

// matvecShape picks the first of the candidates that fits.
func (j job) matvecShape() matvecShape {
	shape := j.matvecOrder()
	shape.tokens = j.matvecTokens()
	var fitted matvecShape
	occupancy := j.matvecOccupancy(shape)
	for shape.resident = occupancy[0]; shape.resident > 0; shape.resident /= 2 {
		shape.blocksPerCore = min(occupancy[1], shape.resident)
		for shape.split = j.mostSplit(shape); shape.split > 0; shape.split-- {
			var fits bool
			if fitted, fits = j.fitMatvec(shape); fits {
				return fitted
			}
		}
	}
	return fitted // the oracle refuses it by the target's limits
}

// matvecOrder takes the longest turn that K fills, and that leaves room for the widest product.
func (j job) matvecOrder() matvecShape {
	turns := []matvecShape{j.stretchedTurn(), {warps: 8, span: 2}, {warps: 8, span: 1}, {warps: 4, span: 1}, {warps: 2, span: 1}}
	if !j.Weights.Type.IsQuantized() || j.layout.Steps <= usualWarps {
		turns = turns[2:]
	}
	// Experts keep their warps, whose threads each look at one slot.
	for len(turns) > 1 && j.layout.Steps <= turns[1].turnSteps() && j.Form != routing.Experts {
		turns = turns[1:]
	}
	var shape matvecShape
	for _, shape = range turns {
		shape.segments = 1 + arith.Flag(j.layout.Steps > shape.turnSteps() && j.Form != routing.Experts)
		widest := shape
		widest.tokens, widest.split, widest.strips, widest.stages = routing.MaxWidth, 1, 2/j.projections(), 2
		if j.matvecSharedBytes(widest) <= j.target.Limits.SharedBytes {
			break
		}
	}
	return shape
}

// stretchedTurn adds a warp or two if that saves a turn which would be nearly empty. Experts have no registers to spare.
func (j job) stretchedTurn() matvecShape {
	const span, mostWarps = 2, usualWarps + 2
	for _, turns := range []uint32{1, 2, 4} { // over both segments
		if warps := arith.CeilDiv(j.layout.Steps, turns*span); warps > usualWarps && warps <= mostWarps && j.Form != routing.Experts {
			return matvecShape{warps: warps, span: span}
		}
	}
	return matvecShape{warps: usualWarps, span: span}
}

func (s matvecShape) turnSteps() uint32 { return s.warps * s.span }

// windowSlots is how many expert slots are searched for shared experts.
func (s matvecShape) windowSlots() uint32 { return 32 * s.warps }

func (j job) matvecTokens() uint32 {
	switch {
	case j.Tokens == 1:
		return 1
	case j.Tokens <= 4, j.hasSparseExperts():
		return 4
	case j.Form == routing.Dense && j.Tokens <= routing.MaxWidth && j.layout.Strips*j.projections() <= j.target.Cores/2:
		return 4 // with so few rows, reading weights twice costs less than each block reading all tokens
	default:
		return routing.MaxWidth
	}
}

// matvecOccupancy returns resident and blocksPerCore. Two blocks hide each other's latencies, but only lean ones fit.
// Room for the next kernel pays if all its weights fit there, or if memory catches up while they are decoded, as it
// does with short codes. Else two of its blocks on one multiprocessor hold it up.
func (j job) matvecOccupancy(shape matvecShape) [2]uint32 {
	const catchUpHalfBits = 11
	codeBits := formats[j.Weights.Type].codeBits
	catchesUp := j.weightsFitShared(1) && j.weightBytes()*2*uint64(codeBits) <= catchUpHalfBits*j.allSharedBytes(2)
	switch {
	case shape.warps < usualWarps && shape.segments == 1:
		blocks := 2 * usualWarps / shape.warps // short rows make small blocks, and more of them bring as many warps
		return [2]uint32{blocks, blocks}
	case j.Form == routing.Experts && (shape.tokens == 4 || shape.tokens == 1 && shape.span == 1):
		return [2]uint32{2, 2}
	case j.Form != routing.Experts && shape.tokens == 4 && shape.warps == usualWarps && codeBits < 4 && catchesUp:
		return [2]uint32{2, 1}
	case j.Form == routing.Experts || shape.tokens > 1:
		return [2]uint32{1, 1}
	case codeBits < 4 && !j.weightsFitShared(2) && j.endsOnShortTurn(shape):
		return [2]uint32{2, 2} // the last slots would pass before the next kernel has its places
	case j.weightsFitShared(2) || catchesUp:
		return [2]uint32{2, 1}
	case j.weightsFitShared(1):
		return [2]uint32{1, 1}
	default:
		return [2]uint32{2, 2}
	}
}

// endsOnShortTurn says that a segment has several turns, and that the last is at most half full.
func (j job) endsOnShortTurn(shape matvecShape) bool {
	steps := arith.CeilDiv(j.layout.Steps, shape.segments)
	return steps > shape.turnSteps() && (steps-1)%shape.turnSteps() < shape.turnSteps()/2
}

// weightsFitShared says that one block on each multiprocessor could hold them all, with this many resident.
func (j job) weightsFitShared(resident uint32) bool {
	return j.weightBytes() <= j.allSharedBytes(resident)
}

func (j job) weightBytes() uint64 {
	return boundedProduct(j.layout.MatrixBytes, uint64(j.layout.Matrices*j.projections()))
}

func (j job) allSharedBytes(resident uint32) uint64 {
	return uint64(j.target.Cores) * uint64(j.sharedBudget(resident))
}

func (j job) mostSplit(shape matvecShape) uint32 {
	if j.target.Has(Wgmma) && j.Form != routing.Experts && 2*j.columnGroups(shape) <= uint64(j.target.Cores) {
		return shape.segments
	}
	return 1
}

func (j job) columnGroups(shape matvecShape) uint64 {
	return uint64(j.layout.Matrices) * uint64(arith.CeilDiv(j.Tokens, shape.tokens))
}

// windows returns their number, and the most groups of columns in one. A cluster keeps to one group.
func (j job) windows(shape matvecShape) (count, groups uint64) {
	switch slots := uint64(shape.windowSlots()); {
	case j.Form == routing.Experts:
		return arith.CeilDiv(j.OutputRows(), slots), min(j.OutputRows(), slots)
	case shape.split > 1:
		return j.columnGroups(shape), 1
	default:
		return 1, j.columnGroups(shape)
	}
}

// fitMatvec divides shared memory between the ring and the sums of a batch of strips.
func (j job) fitMatvec(shape matvecShape) (matvecShape, bool) {
	const mostStrips, mostStages, leastRingPerCore = 16, 12, 72 << 10
	windows, groups := j.windows(shape)
	pairs, clusters := groups*uint64(j.layout.Strips), uint64(j.target.Cores)*uint64(shape.blocksPerCore)
	if shape.split > 1 {
		clusters /= windows * uint64(shape.split)
	}
	shape.clusters = uint32(min(pairs, clusters))
	share, budget, slot := arith.CeilDiv(pairs, uint64(shape.clusters)), j.sharedBudget(shape.resident), j.matvecSlotBytes(shape)
	for shape.strips = uint32(min(share, mostStrips)); ; shape.strips = arith.CeilDiv(shape.strips, 2) {
		shape.stages = mostStages
		for shape.stages > 2 && j.matvecSharedBytes(shape) > budget {
			shape.stages--
		}
		fits := j.matvecSharedBytes(shape) <= budget
		if fits && shape.stages*slot*shape.resident >= leastRingPerCore || shape.stages == mostStages || shape.strips == 1 {
			// A cluster takes one batch.
			return shape, fits && (shape.split == 1 || share <= uint64(shape.strips))
		}
	}
}

func (j job) matvecSlotBytes(shape matvecShape) uint32 {
	return shape.turnSteps() * UnitBytes(j.Weights.Type)
}

// turnBytes is how much of a slot is filled, on average.
func (j job) turnBytes(shape matvecShape) uint32 {
	steps := arith.CeilDiv(j.layout.Steps, shape.segments)
	return steps / arith.CeilDiv(steps, shape.turnSteps()) * UnitBytes(j.Weights.Type)
}

func (j job) matvecSharedBytes(shape matvecShape) uint32 {
	windowBytes := arith.RoundUp(4*(shape.windowSlots()+shape.warps), 16)
	slice := 4 * stepValues * shape.span
	if !j.Weights.Type.IsQuantized() {
		slice = 2 * 4 * stepValues * shape.span
	}
	batchSums := shape.strips * j.projections() * stripRows * shape.tokens * 4
	sums := batchSums * (shape.segments/shape.split*shape.warps + shape.split - 1)
	return shape.stages*j.matvecSlotBytes(shape) + shape.warps*shape.tokens*slice + sums + windowBytes + shape.stages*slotBarrierBytes + gatheringBytes
}
