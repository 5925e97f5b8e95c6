package cudaplan

import (
	"math"

	"github.com/ggmlcap/ggmlcap/routing"
)

// warpgroupsKnob is the height of the tiles of long prompts, in 64 rows.
var warpgroupsKnob = routing.Knob{Name: "tile_warpgroups", Candidates: []uint32{1, 2, 3, 4}, Tokens: 512}

// tileShape is one instantiation of the tile kernel.
type tileShape struct {
	warpgroups              uint32 // each takes 64 rows
	tokens                  uint32
	split                   uint32 // blocks that share the K of a tile
	resident                uint32 // blocks that fit on a multiprocessor
	stages                  uint32
	batch, lag, early, wide uint32
}

func (j job) usesWgmma() bool {
	preferred := j.Route.IsDeviceSelected() || j.Pair == routing.GateUp && j.Policy.DenseTensorMm == routing.AutoProbe
	return preferred && j.target.Has(Wgmma)
}

func (j job) rowTiles(shape tileShape) uint32 {
	return ceilDiv(j.layout.Strips, 4*shape.warpgroups/j.projections())
}

func (j job) stageBytes(shape tileShape) uint32 {
	return shape.tokens*stagedStepBytes + 4*shape.warpgroups*UnitBytes(j.Weights.Type)
}

const barrierBytes = 16

func (j job) tileSharedBytes(shape tileShape) uint32 {
	partialSums := flag(shape.split > 1) * 64 * shape.warpgroups * roundUp(shape.tokens, 8*shape.split) * 4
	return max(shape.stages*j.stageBytes(shape), partialSums) + (shape.stages+1)*barrierBytes
}

// withStages gives a shape all the stages that fit, and says whether it can run.
func (j job) withStages(shape tileShape) (tileShape, bool) {
	const reservedPerBlock, mostStages = 1024, 8
	budget := (j.target.Limits.SharedBytes+reservedPerBlock)/shape.resident - reservedPerBlock
	shape.stages = min((budget-barrierBytes)/(j.stageBytes(shape)+barrierBytes), mostStages)

	registers := 65536 / (shape.resident * 128 * (shape.warpgroups + 1)) / 8 * 8
	if shape.tokens/2+32 > registers {
		return shape, false // ptxas wants room for one product before any registers are traded
	}
	if j.usesWgmma() {
		registers = min((registers*(shape.warpgroups+1)-32)/shape.warpgroups/8*8, 232)
	}
	needed := shape.tokens/2 + 2*formats[j.Weights.Type].codeBits + 32
	shape.batch = 1 + flag(needed+16 <= registers)
	return shape, shape.stages >= 2 && j.tileSharedBytes(shape) <= budget && needed <= registers && shape.split <= j.layout.Steps
}

func (j job) tileCandidates(visit func(tileShape)) {
	tokens, splits := []uint32{16, 32, 64, 128}, []uint32{1}
	if j.usesWgmma() {
		tokens = []uint32{16, 32, 48, 64, 96, 128, 160, 192, 256}
		if j.Form != routing.Experts {
			splits = []uint32{1, 2, 4, 8}
		}
	}
	for warpgroups := uint32(1); warpgroups <= 4; warpgroups++ {
		for _, tokens := range tokens {
			for _, split := range splits {
				for resident := uint32(1); resident <= 2; resident++ {
					if shape, fits := j.withStages(tileShape{warpgroups: warpgroups, tokens: tokens, split: split, resident: resident, lag: 1, wide: 1}); fits {
						visit(shape)
					}
				}
			}
		}
	}
}

func (j job) cheapestTile() tileShape {
	best, bestCost := tileShape{warpgroups: 1, tokens: 16, split: 1, resident: 1, stages: 2}, math.Inf(1)
	j.tileCandidates(func(shape tileShape) {
		if cost := j.tileCost(shape); cost < bestCost {
			best, bestCost = shape, cost
		}
	})
	return best
}

func (j job) tileCost(s tileShape) float64 {
	panels := float64(j.mostPanels(s.tokens))
	if j.Form == routing.Experts {
		mean := float64(j.OutputRows()) / float64(j.Weights.Matrices)
		panels = float64(j.layout.Matrices) * math.Ceil((mean+2*math.Sqrt(mean))/float64(s.tokens))
	}
	blocks := panels * float64(j.rowTiles(s)*s.split)
	waves := math.Ceil(blocks / float64(j.target.Cores))
	wg := float64(s.warpgroups)
	step := max(wg*4*float64(s.tokens), wg*250, 500+2*float64(s.tokens), float64(j.stageBytes(s))/35)
	cost := waves * (float64(ceilDiv(j.layout.Steps, s.split))*step + wg*float64(s.tokens)*8 + 500)
	if s.split > 1 {
		cost += waves * (2000 + 300*float64(s.split))
	}
	if s.stages < 3 {
		cost *= 1.3
	}
	return cost
}
