package cudaplan

import (
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// mostLegs is about the most clusters that relay one tile. The last takes the others' sums one by one.
const mostLegs = 4

// tileGrid is how clusters share out the tiles of a product.
type tileGrid struct {
	clusters   uint64
	wholeTiles uint64 // those that one cluster begins and ends
	relaySteps uint64 // of the others, for each cluster
}

func (j job) tileGrid(shape tileShape, panels uint64) tileGrid {
	tiles, steps := boundedProduct(panels, uint64(j.rowTiles(shape))), uint64(j.layout.Steps)
	resident := uint64(max(j.target.Cores/shape.clusterBlocks(), 1))
	switch {
	case shape.split > 1:
		return tileGrid{clusters: tiles, wholeTiles: tiles}
	case !shape.relayed:
		return tileGrid{clusters: min(tiles, resident), wholeTiles: tiles}
	}
	// Short legs would leave many sums to take, so a thin last wave is relayed with the one before it.
	relayed := tiles % resident
	if tiles >= resident && 2*relayed < resident {
		relayed += resident
	}
	grid := tileGrid{clusters: resident, wholeTiles: tiles - relayed}
	grid.relaySteps = max(arith.CeilDiv(relayed*steps, resident), arith.CeilDiv(steps, mostLegs))
	if grid.wholeTiles == 0 {
		grid.clusters = arith.CeilDiv(relayed*steps, grid.relaySteps)
	}
	return grid
}

// canRelay needs a count of tiles that is known beforehand, and steps that can be counted in 31 bits.
func (j job) canRelay() bool {
	return j.Form != routing.Experts && 2*uint64(j.target.Cores)*uint64(j.layout.Steps) <= maxIndex
}
