package cudaplan

import (
	"math"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// The cost model, fitted to timings on an H100. It is in integers, so that every machine picks the same tile.
const (
	// A warpgroup's step. Products keep other instructions from issuing for half of their time.
	wgmmaPsPerToken, mmaPsPerToken = 2570, 4000
	psPerInstruction               = 760
	aloneNs                        = 84 // with no other warpgroup to hide its latencies

	cacheBytesPerNs        = 56 // into one multiprocessor
	memoryBytesPerCoreNs   = 27
	tileNs, splitNs        = 1280, 1060
	relaunchNs             = 1500   // a split tile ends its blocks, and the next has to start them anew
	storedPerNs, sentPerNs = 25, 23 // sums
	relayNs, relayedPerNs  = 800, 25
)

// clusterPercent is how many of the multiprocessors can hold clusters of a size at once. A cluster cannot
// straddle two GPCs, whose sizes differ from card to card.
var clusterPercent = [mostSplit + 1]uint64{1: 100, 2: 100, 3: 82, 4: 85, 5: 84, 6: 73}

func (j job) tileNanoseconds(shape tileShape) uint64 {
	panels, matrices := j.likelyPanels(shape.tokens), uint64(j.layout.Matrices)
	blocks := boundedProduct(panels, uint64(j.rowTiles(shape))*uint64(shape.clusterBlocks()))
	cores := uint64(j.target.Cores)
	capacity := max(cores*clusterPercent[shape.clusterBlocks()]/100, 1)

	// The panels of one matrix share their weights through the cache.
	sharers := max(panels/matrices, 1)
	weights, activations := j.slotWeightBytes(shape)/shape.span, shape.slotActivationBytes()/shape.span/shape.pairBlocks()
	fromMemory := uint64(weights) * min(blocks, capacity) / sharers / (memoryBytesPerCoreNs * cores)
	step := max(j.computeNanoseconds(shape), fromMemory, uint64((weights+activations)/cacheBytesPerNs))

	sums, waves := shape.sums(), arith.CeilDiv(blocks, capacity)
	tile := uint64(arith.CeilDiv(j.layout.Steps, shape.split*shape.layers))*step + tileNs + sums/storedPerNs
	if shape.relayed {
		grid, steps := j.tileGrid(shape, panels), uint64(j.layout.Steps)
		takes := arith.CeilDiv(steps, grid.relaySteps)
		leg := grid.relaySteps*step + arith.CeilDiv(grid.relaySteps, steps)*(tileNs+sums/storedPerNs) + (1+takes)*(relayNs+sums/relayedPerNs)
		return boundedProduct(grid.wholeTiles/grid.clusters, tile) + leg
	}
	if shape.split > 1 {
		tile += splitNs + sums/sentPerNs + relaunchNs*min(waves-1, 1)
	}
	return boundedProduct(waves, tile)
}

func (j job) computeNanoseconds(shape tileShape) uint64 {
	multiply := shape.tokens * mmaPsPerToken
	if j.usesWgmma() {
		multiply = shape.tokens * wgmmaPsPerToken
	}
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
	// The middles of eight equally likely ranges, in tenths of a deviation above two below the mean.
	quantiles := [...]uint64{5, 11, 15, 18, 22, 25, 29, 35}
	var panels uint64
	for _, quantile := range quantiles {
		panels += arith.CeilDiv(mean+deviation*quantile/10-min(2*deviation, mean), uint64(panelTokens))
	}
	return min(max(panels*uint64(j.layout.Matrices)/uint64(len(quantiles)), 1), j.mostPanels(panelTokens))
}
