package cudaplan

import (
	"math"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// The cost model, fitted to timings on an H100. It is in integers, so that every machine picks the same tile.
const (
	// A warpgroup's step: decoding and multiplying overlap by less than a third.
	narrowDecodeNs, wideDecodeNs = 136, 207
	wgmmaNsPerToken              = 2
	mmaNsPerToken                = 4

	cacheBytesPerNs        = 51 // into one multiprocessor
	memoryBytesPerCoreNs   = 20
	tileNs, splitNs        = 1420, 580
	storedPerNs, sentPerNs = 7, 21 // sums
)

// clusterPercent is how many of the multiprocessors can hold clusters of a size at once. A cluster cannot
// straddle two GPCs, whose sizes differ from card to card.
var clusterPercent = map[uint32]uint64{1: 100, 2: 100, 3: 82, 4: 85, 6: 73, 8: 73}

func (j job) tileNanoseconds(shape tileShape) uint64 {
	panels, matrices := j.likelyPanels(shape.tokens), uint64(j.layout.Matrices)
	blocks := boundedProduct(panels, uint64(j.rowTiles(shape))*uint64(shape.split))
	cores := uint64(j.target.Cores)
	capacity := max(cores*clusterPercent[shape.split]/100, 1)

	// The panels of one matrix share their weights through the cache.
	sharers := max(panels/matrices, 1)
	fromMemory := uint64(j.stageWeightBytes(shape)) * min(blocks, capacity) / sharers / (memoryBytesPerCoreNs * cores)
	step := max(j.computeNanoseconds(shape), fromMemory, uint64(j.stageBytes(shape)/cacheBytesPerNs))

	sums := uint64(64 * shape.warpgroups * shape.tokens)
	tile := uint64(arith.CeilDiv(j.layout.Steps, shape.split))*step + tileNs + sums/storedPerNs
	if shape.split > 1 {
		tile += splitNs + sums/sentPerNs
	}
	return boundedProduct(arith.CeilDiv(blocks, capacity), tile)
}

func (j job) computeNanoseconds(shape tileShape) uint64 {
	decode, multiply := uint32(narrowDecodeNs), shape.tokens*mmaNsPerToken
	if f := formats[j.Weights.Type]; f.groupBytes > 0 && f.stepBytes > 0 {
		decode = wideDecodeNs
	}
	if j.usesWgmma() {
		multiply = shape.tokens * wgmmaNsPerToken
	}
	// The fewer warpgroups there are, the less they hide each other's latencies.
	return uint64(shape.warpgroups*(max(decode, multiply)+min(decode, multiply)*7/10) + decode*6/5/(shape.warpgroups*shape.warpgroups))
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
