package metalplan

import "github.com/ggmlcap/ggmlcap/routing"

var (
	matvecLanes      = routing.Knob{Name: "matvec_lanes", Candidates: []uint32{8, 16, 32, 64}, Tokens: 1}
	matvecRows       = routing.Knob{Name: "matvec_rows", Candidates: []uint32{1, 2, 4}, Tokens: 1}
	widthRows        = routing.Knob{Name: "width_rows", Candidates: []uint32{1, 2, 4}, Tokens: 4}
	tileTokens       = routing.Knob{Name: "tile_tokens", Candidates: []uint32{narrowTile, wideTile}, Tokens: 512}
	tensorTileTokens = routing.Knob{Name: "tensor_tile_tokens", Candidates: []uint32{narrowTile, directTile}, Tokens: 512}
)

// Knobs lists what can be tuned on the target.
func (Planner) Knobs(target *routing.Target) []routing.Knob {
	knobs := []routing.Knob{matvecLanes, matvecRows, widthRows}
	switch {
	case target.Has(Tensor):
		return append(knobs, tensorTileTokens)
	case target.Has(HalfMatrix):
		return append(knobs, tileTokens)
	default:
		return knobs
	}
}
