package metalplan

import (
	"cmp"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/msl"
	"github.com/ggmlcap/ggmlcap/routing"
)

// The constants of tile.h and tiled_product.h.
const (
	tileThreads = 128
	tileRows    = 64
	tileOffset  = 128

	narrowTile = 32
	wideTile   = 64
	directTile = 128 // the tensor tile that reads its tokens from device memory
)

// element is the type in which tiles hold their operands.
type element string

const (
	elementF16 element = "f16"
	elementF32 element = "f32"
)

func (e element) bytes() uint32 {
	if e == elementF16 {
		return 2
	}
	return 4
}

func (e element) parameter() routing.Parameter {
	return routing.Parameter{Name: "element", Value: string(e)}
}

// simdgroupTileBytes is the threadgroup memory that tile_simdgroup.h uses: a step of both operands, then a panel of sums.
func simdgroupTileBytes(tokens uint32, e element) uint32 {
	const padding = 16
	return max((tileRows+tokens)*(msl.PieceValues*e.bytes()+padding), narrowTile*tileRows*4)
}

// tensorTileBytes is the threadgroup memory that tile_tensor.h uses. A panel of sums is larger than a step.
func tensorTileBytes(tokens uint32) uint32 { return min(tokens, wideTile) * tileRows * 4 }

// chooseTile picks a tile kernel, if the route asks for one and the target has one. Tiles round their operands and
// the matvec does not, so an op that must be batch invariant stays with the matvec.
func (p *productPlan) chooseTile() (_ multiplier, found bool) {
	gated := p.Pair == routing.GateUp && p.Tokens > routing.MaxWidth
	if !p.Route.IsMatrix() && !gated || p.Options.BatchInvariant {
		return multiplier{}, false
	}
	// F32 and BF16 weights keep their range.
	fitsHalf := p.Weights.Type != ggml.F32 && p.Weights.Type != ggml.BF16
	selects := p.Route.IsDeviceSelected() || gated && p.Policy.DenseTensorMm == routing.AutoProbe

	name, tile := "simdgroup_matmul", multiplier{rows: tileRows / p.stacks(), threads: tileThreads, tokens: narrowTile}
	switch {
	case fitsHalf && selects && p.target.Has(Tensor):
		name, tile.element, tile.tokens = "tensor_matmul", elementF16, p.tensorTokens()
		tile.sharedBytes = tensorTileBytes(tile.tokens)
		if tile.tokens == directTile {
			tile.spareRows = directTile - 1
		}
	case fitsHalf && p.target.Has(HalfMatrix):
		tile.element, tile.tokens = elementF16, p.simdgroupTokens()
		tile.sharedBytes = simdgroupTileBytes(tile.tokens, elementF16)
	case p.target.Has(FloatMatrix):
		tile.element, tile.sharedBytes = elementF32, simdgroupTileBytes(narrowTile, elementF32)
	default:
		return multiplier{}, false
	}
	tile.kernel = p.kernel(name, tile.element.parameter(), routing.Number("tokens", tile.tokens))
	tile.sharedBytes += tileOffset
	tile.weightWork = tile.tokens
	return tile, true
}

// simdgroupTokens prefers the wide tile, which decodes each weight half as often, where little of it is padding and
// enough threadgroups remain to fill a large GPU.
func (p *productPlan) simdgroupTokens() uint32 {
	const enoughGroups = 256
	tokens := p.Tokens
	if p.Form == routing.Experts {
		// Half a tile of each expert's list is padding, on average.
		tokens = p.Tokens * p.TopK / p.Weights.Matrices
		if tokens < 2*wideTile {
			return narrowTile
		}
	}
	if tokens <= narrowTile {
		return narrowTile
	}
	wide := uint64(arith.CeilDiv(tokens, wideTile))
	groups := wide * uint64(arith.CeilDiv(p.Weights.Rows, tileRows/p.stacks())) * uint64(p.Weights.Matrices)
	rule := uint32(narrowTile)
	if groups >= enoughGroups && 2*wide*7 <= uint64(arith.CeilDiv(tokens, narrowTile))*8 {
		rule = wideTile
	}
	return cmp.Or(p.target.Choice(tileTokens), rule)
}

// tensorTokens takes the direct tile where tokens lie side by side and fill over half of it.
func (p *productPlan) tensorTokens() uint32 {
	const maxDirectCols = 1 << 22 // a tensor's offsets are 32 bits wide
	if p.Form == routing.Experts || !p.Policy.AllowDenseLargeTileMm || p.Tokens <= wideTile || p.Weights.Cols > maxDirectCols {
		return narrowTile
	}
	return cmp.Or(p.target.Choice(tensorTileTokens), directTile)
}
