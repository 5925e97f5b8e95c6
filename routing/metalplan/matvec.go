package metalplan

import (
	"cmp"
	"math/bits"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

const matvecThreads = 64

// chooseMatvec shapes matvec.metal. Only the lanes decide an output's bits.
func (p *productPlan) chooseMatvec() multiplier {
	tokens, lanes := p.matvecTokens(), p.matvecLanes()
	rows := max(p.matvecRows(tokens)/p.stacks(), 1)
	invariant := true
	if p.Route == routing.DenseWidthMvExt {
		// Narrow teams of one row, which share their loads of x with the other teams.
		const extLanes = 8
		rows = 1
		if !p.Options.BatchInvariant {
			lanes, invariant = extLanes, lanes == extLanes
		}
	}
	return multiplier{
		kernel: p.kernel("matvec", routing.Number("rows", rows), routing.Number("tokens", tokens)),
		rows:   matvecThreads / lanes * rows, tokens: tokens, threads: matvecThreads,
		sharedBytes: levelsBytes + tokens*rows*p.stacks()*(matvecThreads+1)*4,
		lanesLog2:   uint32(bits.TrailingZeros32(lanes)),
		weightWork:  memoryWork/2 + 2*tokens,
		invariant:   invariant,
	}
}

// matvecTokens is the most tokens that share one decoding of the weights.
func (p *productPlan) matvecTokens() uint32 {
	alone := p.Route == routing.DenseMv || p.Route == routing.DenseMvNr2 || p.Tokens == 1
	if p.Form == routing.Experts {
		alone = !p.Route.IsMatrix()
	}
	if alone {
		return 1
	}
	return routing.MaxWidth
}

// matvecRows is the number of rows over which a lane reuses its activations.
func (p *productPlan) matvecRows(tokens uint32) uint32 {
	weights := p.Weights.Type
	nr2 := p.Policy.DenseNr2(weights)
	if p.Form == routing.Experts {
		nr2 = p.Policy.ExpertNr2(weights)
	}
	switch {
	case tokens > 1 && p.Route != routing.DenseBatchedMv && p.Route != routing.DenseBatchedMvNr2:
		return cmp.Or(p.target.Choice(widthRows), 2)
	case nr2:
		return 2
	case weights == ggml.Q6_K:
		return 1
	case weights == ggml.Q8_0:
		return 4
	case tokens > 1:
		return cmp.Or(p.target.Choice(widthRows), 2)
	case weights == ggml.Q3_K || weights == ggml.Q5_K || !weights.IsQuantized():
		// Their pieces take the most registers.
		return cmp.Or(p.target.Choice(matvecRows), 2)
	default:
		return cmp.Or(p.target.Choice(matvecRows), 4)
	}
}

// matvecLanes is the number of lanes that share a row. It depends on the whole matrix's shape and on nothing else,
// which is what makes the kernel batch invariant.
func (p *productPlan) matvecLanes() uint32 {
	const fewRows, longRow = 1024, 128
	if tuned := p.target.Choice(matvecLanes); tuned != 0 {
		return tuned
	}
	pieces := p.pieces()
	if p.Weights.Rows <= fewRows && pieces >= longRow {
		return matvecThreads
	}
	// A narrower team wins if it wastes an eighth fewer turns at the end of the row.
	turns := func(lanes uint32) uint64 { return uint64(arith.CeilDiv(pieces, lanes)) * uint64(lanes) }
	lanes := uint32(32)
	for _, narrower := range [...]uint32{16, 8} {
		if turns(narrower)*8 <= turns(lanes)*7 {
			lanes = narrower
		}
	}
	return lanes
}
