package cudaplan

import (
	"iter"
	"math"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// warpgroupsKnob is how many warpgroups multiply in a block. Each takes 64 rows.
var warpgroupsKnob = routing.Knob{Name: "tile_warpgroups", Candidates: []uint32{1, 2, 3, 4}, Tokens: 512}

// tileShape is one instantiation of the tile kernel. cuda/kernels/tile.cu explains the names.
type tileShape struct {
	warpgroups, tokens uint32
	split, layers      uint32
	paired, relayed    bool

	// These follow from the others.
	span                           uint32
	weightStages, activationStages uint32
	batch                          uint32 // products that are sent together
}

func (j job) usesWgmma() bool {
	preferred := j.Route.IsDeviceSelected()
	switch {
	case j.Pair == routing.GateUp:
		preferred = j.Policy.DenseTensorMm == routing.AutoProbe
	case j.Form == routing.Experts:
		preferred = j.Policy.ExpertTensorMm == routing.AutoProbe
	}
	return preferred && j.target.Has(Wgmma)
}

// cheapestTile prices each shape that fits. If none does, the oracle refuses the smallest by the target's limits.
func (j job) cheapestTile() tileShape {
	best := tileShape{warpgroups: 1, tokens: 16, split: 1, layers: 1, span: 1, weightStages: 2, activationStages: 3, batch: 2}
	bestCost := uint64(math.MaxUint64)
	for shape := range j.tileCandidates() {
		if cost := j.tileNanoseconds(shape); cost < bestCost {
			best, bestCost = shape, cost
		}
	}
	return best
}

func (j job) tileCandidates() iter.Seq[tileShape] {
	heights, widths := warpgroupsKnob.Candidates, []uint32{16, 32, 64, 128}
	if tuned := j.target.Choice(warpgroupsKnob); tuned != 0 {
		heights = []uint32{tuned}
	}
	if j.usesWgmma() {
		widths = []uint32{16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256}
	}
	return func(yield func(tileShape) bool) {
		for _, shape := range j.clusterings() {
			for _, shape.warpgroups = range heights {
				for _, shape.tokens = range widths {
					if fitted, fits := j.fitTile(shape); fits && !yield(fitted) {
						return
					}
				}
			}
		}
	}
}

// clusterings lists the ways in which blocks can work together. Pairs come first, as they are the faster at equal cost.
func (j job) clusterings() []tileShape {
	shapes := []tileShape{{split: 1, layers: 1, paired: true}, {split: 1, layers: 1}}
	if !j.usesWgmma() {
		shapes = shapes[1:]
	}
	for _, shape := range shapes {
		if shape.relayed = j.canRelay(); shape.relayed {
			shapes = append(shapes, shape)
		}
	}
	for split := uint32(2); j.usesWgmma() && j.Form != routing.Experts && split <= min(mostSplit, j.layout.Steps); split++ {
		shapes = append(shapes, tileShape{split: split, layers: 1}, tileShape{split: split, layers: 2})
	}
	return shapes
}

// fitTile gives a shape all the stages that fit, and says whether it has enough of those, and of registers.
func (j job) fitTile(shape tileShape) (_ tileShape, fits bool) {
	if shape.layers > 1 && shape.warpgroups != shape.layers {
		return shape, false
	}
	// With few tokens, the barriers of a slot would cost a good part of a step.
	for shape.span = 1 + arith.Flag(shape.tokens <= 32 && shape.warpgroups <= 2 && j.usesWgmma()); shape.span > 0; shape.span-- {
		if j.fitRings(&shape) && j.fitRegisters(&shape) && (shape.span == 1 || shape.weightStages > 2) {
			return shape, true
		}
	}
	return shape, false
}

func (j job) fitRings(shape *tileShape) bool {
	// A slot's activations are in use until the next slot has begun, so they need a stage more than weights.
	const leastWeightStages, leastActivationStages, mostStages = 2, 3, 16
	budget := j.target.Limits.SharedBytes
	room := budget - min(budget, 2*mostStages*slotBarrierBytes+gatheringBytes+shape.separateSumBytes())
	activations, weights := j.slotActivationBytes(*shape), j.slotWeightBytes(*shape)
	shape.activationStages = min(max(room/(activations+weights), leastActivationStages), mostStages/2)
	shape.weightStages = min((room-min(room, shape.activationStages*activations))/weights, mostStages)
	return shape.weightStages >= leastWeightStages && j.tileSharedBytes(*shape) <= budget
}

// fitRegisters counts a thread's sums, its groups of codes, and the operands of the products in flight.
func (j job) fitRegisters(shape *tileShape) bool {
	const overhead, fetchRegisters, mostRegisters, perProduct = 32, 32, 232, 16
	atLaunch := 65536 / (128 * (shape.warpgroups + 1)) / 8 * 8
	// Codes of under 4 bits save nothing, as they are unpacked into more words.
	needed := j.terms()*shape.tokens/2 + 2*shape.span*max(formats[j.Weights.Type].codeBits, 4) + overhead
	if !j.usesWgmma() {
		shape.batch = 2
		return needed+overhead <= atLaunch
	}
	registers := min((atLaunch*(shape.warpgroups+1)-fetchRegisters)/shape.warpgroups/8*8, mostRegisters)
	shape.batch = 1 + arith.Flag(needed+perProduct < registers)
	if shape.span == 1 && shape.tokens <= 128 && needed+4*perProduct <= atLaunch {
		shape.batch = 4
	}
	// ptxas wants room for one product before any registers are traded.
	return needed <= registers && shape.tokens/2+overhead <= atLaunch
}

func (s tileShape) sums() uint64          { return uint64(64 * s.warpgroups * s.tokens) }
func (s tileShape) layerWarps() uint32    { return 4 * s.warpgroups / s.layers }
func (s tileShape) pairBlocks() uint32    { return 1 + arith.Flag(s.paired) }
func (s tileShape) clusterBlocks() uint32 { return s.split * s.pairBlocks() }

// rowTiles counts the clusters that cover the rows.
func (j job) rowTiles(shape tileShape) uint32 {
	return arith.CeilDiv(j.layout.Strips, shape.layerWarps()/j.projections()*shape.pairBlocks())
}

func (j job) slotWeightBytes(shape tileShape) uint32 {
	return 4 * shape.warpgroups * shape.span * UnitBytes(j.Weights.Type)
}

func (j job) slotActivationBytes(shape tileShape) uint32 {
	return shape.layers * shape.span * shape.tokens * j.stagedStepBytes()
}

func (s tileShape) partialSumBytes() uint32 {
	const pieceBytes = stripRows * 8 * 4
	return arith.Flag(s.split > 1) * arith.RoundUp(s.layerWarps()*s.tokens/8, s.split) * s.layers * pieceBytes
}

// overlaid says that partial sums are so many that they take the place of the rings, once all blocks are done with those.
func (s tileShape) overlaid() bool { return s.split > 1 && s.warpgroups*s.tokens > 128 }

func (s tileShape) separateSumBytes() uint32 { return arith.Flag(!s.overlaid()) * s.partialSumBytes() }

func (j job) tileSharedBytes(shape tileShape) uint32 {
	rings := shape.weightStages*j.slotWeightBytes(shape) + shape.activationStages*j.slotActivationBytes(shape)
	barriers := (shape.weightStages+shape.activationStages)*slotBarrierBytes + gatheringBytes
	return max(rings+shape.separateSumBytes(), shape.partialSumBytes()) + barriers
}
