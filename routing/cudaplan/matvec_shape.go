package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// matvecShape is one instantiation of the matvec kernel, and its grid. cuda/kernels/matvec.cu explains the names.
type matvecShape struct {
	// These fix the order of every sum, so they depend on nothing but the target, the form, the type and K.
	warps, span, segments uint32

	tokens, split  uint32
	resident       uint32 // blocks that fit on a multiprocessor
	blocksPerCore  uint32 // fewer than that leaves room for the next kernel to load its weights
	clusters       uint32 // in each window
	strips, stages uint32
	hasOneBatch    bool // which spares the kernel a loop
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
// does with codes of up to 4 bits. Else two of its blocks on one multiprocessor hold it up.
func (j job) matvecOccupancy(shape matvecShape) [2]uint32 {
	catchesUp := formats[j.Weights.Type].codeBits <= 4 && j.weightsFitShared(1)
	switch {
	case 2*shape.warps <= usualWarps && shape.segments == 1:
		blocks := 2 * usualWarps / shape.warps // short rows make small blocks, and more of them bring as many warps
		return [2]uint32{blocks, blocks}
	case j.Form == routing.Experts && (shape.tokens == 4 || shape.tokens == 1 && shape.span == 1):
		return [2]uint32{2, 2}
	case shape.tokens == 4 && shape.warps <= usualWarps && catchesUp && (j.hasShortCodes() || j.weightsFitShared(2)):
		return [2]uint32{2, 1}
	case j.Form == routing.Experts || shape.tokens > 1:
		return [2]uint32{1, 1}
	case j.weightsFitShared(2) || catchesUp:
		return [2]uint32{2, 1}
	default:
		return [2]uint32{2, 2}
	}
}

// weightsFitShared says that one block on each multiprocessor could hold them all, with this many resident.
func (j job) weightsFitShared(resident uint32) bool {
	return j.weightBytes() <= uint64(j.target.Cores)*uint64(j.sharedBudget(resident))
}

func (j job) weightBytes() uint64 {
	return boundedProduct(j.layout.MatrixBytes, uint64(j.layout.Matrices*j.projections()))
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

// windows returns their number, and the most groups of columns in one.
func (j job) windows(shape matvecShape) (count, groups uint64) {
	switch slots := uint64(shape.windowSlots()); {
	case j.Form == routing.Experts:
		return arith.CeilDiv(j.OutputRows(), slots), min(j.OutputRows(), slots)
	case j.keepsToOneGroup(shape):
		return j.columnGroups(shape), 1
	default:
		return 1, j.columnGroups(shape)
	}
}

// keepsToOneGroup says that each cluster takes strips of one group of columns. That shares the strips out less evenly,
// but a cluster that went on to another group would wait for its activations.
func (j job) keepsToOneGroup(shape matvecShape) bool {
	const waitBytes = 32 << 10
	groups, clusters, strips := j.columnGroups(shape), j.mostClusters(shape), uint64(j.layout.Strips)
	if groups > clusters {
		return false
	}
	addedStrips := arith.CeilDiv(strips, clusters/groups) - arith.CeilDiv(groups*strips, clusters)
	return boundedProduct(addedStrips, j.weightBytes()/uint64(j.layout.Matrices)/strips) <= waitBytes*uint64(shape.split)
}

func (j job) mostClusters(shape matvecShape) uint64 {
	return uint64(j.target.Cores) * uint64(shape.blocksPerCore) / uint64(shape.split)
}

// fitMatvec divides shared memory between the ring and the sums of a batch of strips.
func (j job) fitMatvec(shape matvecShape) (matvecShape, bool) {
	const mostStripsPerBlock, mostStages, leastRingPerCore = 16, 12, 72 << 10
	windows, groups := j.windows(shape)
	pairs, clusters := groups*uint64(j.layout.Strips), j.mostClusters(shape)
	if j.Form != routing.Experts {
		clusters /= windows
	}
	shape.clusters = uint32(min(pairs, clusters))
	share, budget, slot := arith.CeilDiv(pairs, uint64(shape.clusters)), j.sharedBudget(shape.resident), j.matvecSlotBytes(shape)
	for most := uint64(mostStripsPerBlock * shape.split); ; most = uint64(shape.strips - 1) {
		shape.strips = uint32(arith.CeilDiv(share, arith.CeilDiv(share, most))) // batches of equal size
		shape.stages, shape.hasOneBatch = mostStages, groups == 1 && share == uint64(shape.strips)
		for shape.stages > 2 && j.matvecSharedBytes(shape) > budget {
			shape.stages--
		}
		fits := j.matvecSharedBytes(shape) <= budget
		if fits && shape.stages*slot*shape.resident >= leastRingPerCore || shape.stages == mostStages || shape.strips == 1 {
			return shape, fits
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

// overlaysSums says that a block has one turn, whose activations are in registers before there are any sums.
func (j job) overlaysSums(shape matvecShape) bool {
	return j.Weights.Type.IsQuantized() && shape.split == shape.segments && j.hasOneTurn(shape)
}

func (j job) matvecSharedBytes(shape matvecShape) uint32 {
	const alignment = 128
	slices := shape.tokens * shape.span * stepValues * 4
	if !j.Weights.Type.IsQuantized() {
		slices *= 2
	}
	batchSums := shape.strips * j.projections() * stripRows * shape.tokens * 4
	ofWarp := slices + shape.segments/shape.split*batchSums
	if j.overlaysSums(shape) {
		ofWarp = max(slices, batchSums)
	}
	ring := shape.stages * (j.matvecSlotBytes(shape) + slotBarrierBytes)
	window := arith.RoundUp(4*(shape.windowSlots()+shape.warps), 16)
	return arith.RoundUp(shape.warps*arith.RoundUp(ofWarp, alignment)+ring+(shape.split-1)*batchSums+window+gatheringBytes, alignment)
}
