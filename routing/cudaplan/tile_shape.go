package cudaplan

import (
	"iter"
	"math"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// warpgroupsKnob is the height of tiles, in 64 rows.
var warpgroupsKnob = routing.Knob{Name: "tile_warpgroups", Candidates: []uint32{1, 2, 3, 4}, Tokens: 512}

// tileShape is one instantiation of the tile kernel.
type tileShape struct {
	warpgroups                     uint32 // each takes 64 rows
	tokens                         uint32
	split                          uint32 // blocks that share the K of a tile
	weightStages, activationStages uint32
	batch                          uint32 // products that are sent together
}

func (j job) usesWgmma() bool {
	preferred := j.Route.IsDeviceSelected() || j.Pair == routing.GateUp && j.Policy.DenseTensorMm == routing.AutoProbe
	return preferred && j.target.Has(Wgmma)
}

// cheapestTile prices each shape that fits. If none does, the oracle refuses the smallest by the target's limits.
func (j job) cheapestTile() tileShape {
	best, bestCost := tileShape{warpgroups: 1, tokens: 16, split: 1, weightStages: 2, activationStages: 3, batch: 2}, uint64(math.MaxUint64)
	for shape := range j.tileCandidates() {
		if cost := j.tileNanoseconds(shape); cost < bestCost {
			best, bestCost = shape, cost
		}
	}
	return best
}

func (j job) tileCandidates() iter.Seq[tileShape] {
	heights, widths, splits := warpgroupsKnob.Candidates, []uint32{16, 32, 64, 128}, []uint32{1}
	if tuned := j.target.Choice(warpgroupsKnob); tuned != 0 {
		heights = []uint32{tuned}
	}
	if j.usesWgmma() {
		widths = []uint32{16, 32, 48, 64, 96, 128, 160, 192, 256}
		if j.Form != routing.Experts {
			splits = []uint32{1, 2, 3, 4, 6, 8}
		}
	}
	return func(yield func(tileShape) bool) {
		for _, warpgroups := range heights {
			for _, tokens := range widths {
				for _, split := range splits {
					if shape, fits := j.fitTile(tileShape{warpgroups: warpgroups, tokens: tokens, split: split}); fits && !yield(shape) {
						return
					}
				}
			}
		}
	}
}

// fitTile gives a shape all the stages that fit, and says whether it has enough of those, and of registers.
func (j job) fitTile(shape tileShape) (tileShape, bool) {
	// A step's activations are in use until the next step has begun, so they need a stage more than weights.
	const leastWeightStages, leastActivationStages, mostStages = 2, 3, 16
	budget := j.target.Limits.SharedBytes
	room := budget - min(budget, 2*mostStages*slotBarrierBytes+gatheringBytes)
	shape.activationStages = min(max(room/j.stageBytes(shape), leastActivationStages), mostStages/2)
	shape.weightStages = min((room-min(room, shape.activationStages*shape.tokens*stagedStepBytes))/j.stageWeightBytes(shape), mostStages)

	// A thread holds its sums, two groups of codes, and the operands of the products in flight.
	const overhead, fetchRegisters, mostRegisters = 32, 32, 232
	atLaunch := 65536 / (128 * (shape.warpgroups + 1)) / 8 * 8
	needed, registers := shape.tokens/2+2*formats[j.Weights.Type].codeBits+overhead, atLaunch
	if j.usesWgmma() {
		registers = min((atLaunch*(shape.warpgroups+1)-fetchRegisters)/shape.warpgroups/8*8, mostRegisters)
	} else {
		needed += overhead
	}
	shape.batch = 1 + arith.Flag(!j.usesWgmma() || needed+16 <= registers)
	// ptxas wants room for one product before any registers are traded.
	enoughRegisters := needed <= registers && shape.tokens/2+overhead <= atLaunch
	return shape, enoughRegisters && shape.weightStages >= leastWeightStages && j.tileSharedBytes(shape) <= budget && shape.split <= j.layout.Steps
}

func (j job) rowTiles(shape tileShape) uint32 {
	return arith.CeilDiv(j.layout.Strips, 4*shape.warpgroups/j.projections())
}

func (j job) stageWeightBytes(shape tileShape) uint32 {
	return 4 * shape.warpgroups * UnitBytes(j.Weights.Type)
}

func (j job) stageBytes(shape tileShape) uint32 {
	return shape.tokens*stagedStepBytes + j.stageWeightBytes(shape)
}

func (j job) tileSharedBytes(shape tileShape) uint32 {
	partialSums := arith.Flag(shape.split > 1) * 64 * shape.warpgroups * arith.RoundUp(shape.tokens, 8*shape.split) * 4
	rings := shape.weightStages*j.stageWeightBytes(shape) + shape.activationStages*shape.tokens*stagedStepBytes
	return max(rings, partialSums) + (shape.weightStages+shape.activationStages)*slotBarrierBytes + gatheringBytes
}
