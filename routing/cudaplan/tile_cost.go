package cudaplan

import (
	"math"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// The cost model, fitted to timings on an H100. It is in integers, so that every machine picks the same tile.
const (
	// A warpgroup's step. Products keep other instructions from issuing for half of their time.
	wgmmaPsPerToken, mmaPsPerToken = 2640, 4000
	psPerInstruction               = 730
	aloneNs                        = 80 // with no other warpgroup to hide its latencies

	cacheBytesPerNs      = 59 // into one multiprocessor
	memoryBytesPerCoreNs = 24
	unhiddenPercent      = 25 // of the computing, which still counts when memory is the limit

	// What the end of a tile costs, and how many sums pass in a nanosecond.
	tileNs, splitNs, relayNs             = 1010, 710, 600
	storedPerNs, sentPerNs, relayedPerNs = 17, 18, 15
	relaunchNs                           = 1330 // a split tile ends its blocks, and the next has to start them anew

	// At the power limit, work that is hidden behind the products still lowers the clock.
	heatPsPerInstruction, heatBytesPerNs = 140, 630
)

// clusterPercent is how many of the multiprocessors can hold clusters of a size at once. A cluster cannot
// straddle two GPCs, whose sizes differ from card to card.
var clusterPercent = [mostSplit + 1]uint64{1: 100, 2: 100, 3: 82, 4: 85, 5: 84, 6: 73}

func (j job) tileNanoseconds(shape tileShape) uint64 {
	panels, cores := j.likelyPanels(shape.tokens), uint64(j.target.Cores)
	blocks, grid := boundedProduct(panels, uint64(j.rowTiles(shape))*uint64(shape.clusterBlocks())), j.tileGrid(shape, panels)
	capacity := max(cores*clusterPercent[shape.clusterBlocks()]/100, 1)

	// The panels of one matrix share their weights through the cache.
	sharers := max(panels/uint64(j.layout.Matrices), 1)
	weights, activations := j.slotWeightBytes(shape)/shape.span, j.slotActivationBytes(shape)/shape.span/shape.pairBlocks()
	running := min(boundedProduct(grid.clusters, uint64(shape.clusterBlocks())), capacity)
	fromMemory := uint64(weights) * running / sharers / (memoryBytesPerCoreNs * cores)
	compute := j.computeNanoseconds(shape)
	step := max(compute, fromMemory+compute*unhiddenPercent/100, uint64((weights+activations)/cacheBytesPerNs))

	steps, sums := uint64(arith.CeilDiv(j.layout.Steps, shape.split*shape.layers)), shape.sums()
	stepHeat := shape.warpgroups*formats[j.Weights.Type].instructions*heatPsPerInstruction/1000 + (weights+activations)/heatBytesPerNs
	heat, end := boundedProduct(blocks, steps*uint64(stepHeat))/cores, tileNs+sums/storedPerNs
	if shape.relayed {
		handovers := 1 + arith.CeilDiv(steps, grid.relaySteps)
		leg := grid.relaySteps*step + arith.CeilDiv(grid.relaySteps, steps)*end + handovers*(relayNs+sums/relayedPerNs)
		return boundedProduct(grid.wholeTiles/grid.clusters, steps*step+end) + leg + heat
	}
	waves := arith.CeilDiv(blocks, capacity)
	if shape.split > 1 {
		end += splitNs + sums/sentPerNs + relaunchNs*min(waves-1, 1)
	}
	return boundedProduct(waves, steps*step+end) + heat
}

func (j job) computeNanoseconds(shape tileShape) uint64 {
	multiply := shape.tokens * mmaPsPerToken
	if j.usesWgmma() {
		multiply = shape.tokens * wgmmaPsPerToken
	}
	multiply *= 2*j.terms() - 1 // the two second terms are not multiplied
	issue := multiply/2 + formats[j.Weights.Type].instructions*psPerInstruction
	return uint64(shape.warpgroups*max(multiply, issue)/1000 + aloneNs*arith.Flag(shape.warpgroups == 1))
}

// likelyPanels expects the experts' token counts to scatter as if they were drawn evenly.
func (j job) likelyPanels(panelTokens uint32) uint64 {
	if j.Form != routing.Experts {
		return j.mostPanels(panelTokens)
	}
	mean := arith.CeilDiv(j.OutputRows(), uint64(j.Weights.Matrices))
	deviation := uint64(math.Sqrt(float64(mean)))
	// Eight equally likely ranges, in tenths of a deviation above two below the mean. The outer two lean outwards.
	quantiles := [...]uint64{3, 11, 15, 18, 22, 25, 29, 38}
	var panels uint64
	for _, quantile := range quantiles {
		panels += arith.CeilDiv(mean+deviation*quantile/10-min(2*deviation, mean), uint64(panelTokens))
	}
	return min(max(panels*uint64(j.layout.Matrices)/uint64(len(quantiles)), 1), j.mostPanels(panelTokens))
}
