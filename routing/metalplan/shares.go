package metalplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// shares is how the output rows of one batch are dealt to threadgroups.
type shares struct {
	deal       deal
	count      uint32
	ids, tiles routing.Binding
}

// addShares deals up to tokens rows of one matrix to each threadgroup. On an expert matrix route the device first
// lists each expert's rows, then cuts the lists into tiles.
func (p *productPlan) addShares(tokens uint32) shares {
	slots := p.Tokens * p.TopK
	switch {
	case p.Form != routing.Experts:
		return shares{deal: dealTokens, count: arith.CeilDiv(p.Tokens, tokens), ids: unused, tiles: unused}
	case !p.Route.IsMatrix():
		return shares{deal: dealSlots, count: slots, ids: reads(routing.IDs), tiles: unused}
	}

	const tileBytes = 16
	threads, experts := p.helperThreads(), p.part.Matrices
	// No list is longer than the tokens.
	count := uint32(min(p.MostExpertTiles(experts, tokens), uint64(experts)*uint64(arith.CeilDiv(p.Tokens, tokens))))
	counts, rows, tiles := reads(routing.ExpertCounts), reads(routing.ExpertRows), p.reserve(uint64(count)*tileBytes)
	arguments := func(start origin) any {
		return listArguments{
			Origin: start, Tokens: p.Tokens, TopK: p.TopK, AllExperts: p.Weights.Matrices,
			FirstExpert: p.part.FirstMatrix, Experts: experts, TileTokens: tokens, Tiles: count,
		}
	}
	p.add(routing.Launch{
		Kernel:   routing.Kernel{Name: "list_expert_rows"},
		Geometry: geometry([3]uint32{experts, 1, 1}, threads, threads*4),
		Bindings: []routing.Binding{reads(routing.IDs), writes(counts), writes(rows), writes(reads(routing.Faults))},
		Work:     uint64(slots) * memoryWork,
	}, arguments)
	p.add(routing.Launch{
		Kernel:   routing.Kernel{Name: "list_expert_tiles"},
		Geometry: geometry([3]uint32{1, 1, 1}, threads, threads*4),
		Bindings: []routing.Binding{counts, writes(tiles)},
	}, arguments)
	return shares{deal: dealListed, count: count, ids: rows, tiles: tiles}
}
