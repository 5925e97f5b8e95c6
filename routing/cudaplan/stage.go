package cudaplan

import (
	"math/bits"

	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// prefetchBytes is what memory can deliver between two products. With fewer blocks, asking for it would take longer.
const prefetchBytes, prefetchingBlocks = 8 << 20, 64

// streamedParameter says that an input or an output is too large to share L2 with the staged activations.
func streamedParameter(rows uint64, width uint32) routing.Parameter {
	const cachedBytes = 16 << 20
	return routing.Number("streamed", arith.Flag(boundedProduct(rows, 4*uint64(width)) > cachedBytes))
}

// prefetch is the weights that the stage kernel draws into L2: the start of each strip's share of K.
type prefetch struct {
	Streams, StreamBytes, UnitBytes uint32
}

// stage converts the activations for tiles of a shape.
func (j job) stage(w workspace, panelsPerMatrix uint32, shape tileShape) routing.Launch {
	const mostThreads = 1024
	input, seatsPerMatrix := j.activations(), panelsPerMatrix*w.panelTokens
	rows := uint64(j.layout.Matrices) * uint64(seatsPerMatrix)
	if j.Form == routing.Experts {
		rows = j.OutputRows() / uint64(input.Uses.Value)
	}
	// When threads hold two slices, two blocks fit on a multiprocessor, and one can read while the other writes.
	slices := 8 * arith.CeilDiv(j.layout.Steps, shape.split)
	held := 1 + arith.Flag(slices > mostThreads/2 && rows > uint64(j.target.Cores))
	early := j.prefetch(panelsPerMatrix, shape)
	threads, rowBlocks, lanes := min(arith.RoundUp(arith.CeilDiv(slices, held), 32), mostThreads/held), rows, j.teamLanes(rows, slices)
	if lanes > 0 {
		threads, rowBlocks = teamedThreads, arith.CeilDiv(rows, uint64(teamedThreads/lanes))
	}
	blocks := rowBlocks
	if early.Streams > 0 {
		blocks = max(rowBlocks, uint64(prefetchingBlocks/shape.split))
	}
	shares := geometry(blocks, threads, j.stageSharedBytes(rowBlocks, shape.split))
	shares.Grid[1] = shape.split
	return routing.Launch{
		Kernel: routing.Kernel{Name: "stage", Parameters: []routing.Parameter{
			j.inputParameter(), j.expertsParameter(), routing.Number("held", held), routing.Number("long", arith.Flag(slices > mostThreads)),
			routing.Number("team_lanes", lanes), routing.Number("terms", j.terms()),
			streamedParameter(rows, j.Weights.Cols),
		}},
		Geometry: shares,
		Bindings: append(j.activationBuffers(), w.at(w.seatOfSlot, false), w.at(w.seats, true), w.at(w.panels, true),
			w.at(w.relayedWarps, true), read(routing.W, true)),
		Arguments: struct {
			Activations                        activations
			Steps, FirstMatrix                 uint32
			PanelTokens, SeatsPerMatrix, Split divisor
			RowTeams, RelayingBlocks           uint32
			Prefetch                           prefetch
		}{
			input, j.layout.Steps, j.layout.FirstMatrix, divisorOf(w.panelTokens), divisorOf(seatsPerMatrix), divisorOf(shape.split),
			uint32(rows), w.relayingBlocks, early,
		},
	}
}

// teamedThreads make a block whose rows are so short that each takes a warp or less.
const teamedThreads = 128

// teamLanes is how many lanes take a row in such a block, or 0. Many short rows would wait for their blocks to start.
func (j job) teamLanes(rows uint64, slices uint32) uint32 {
	if slices > 32 || rows <= uint64(j.target.Cores) {
		return 0
	}
	return 1 << bits.Len32(slices-1)
}

// stageSharedBytes may be more than the kernel needs. That spreads many blocks evenly, which would otherwise
// crowd onto the multiprocessors that are free first. With few it would only keep the tile kernel out.
func (j job) stageSharedBytes(blocks uint64, split uint32) uint32 {
	const needed, mostResident = 32 * 4, 16
	cores := uint64(j.target.Cores)
	if blocks <= cores || split > 2 {
		return needed
	}
	return max(needed, j.sharedBudget(uint32(min(arith.CeilDiv(blocks*uint64(split), cores), mostResident))))
}

// prefetch pays only where weights are read once.
func (j job) prefetch(panelsPerMatrix uint32, shape tileShape) prefetch {
	if !j.usesWgmma() || panelsPerMatrix != 1 || j.layout.Matrices > 1 {
		return prefetch{}
	}
	streams, unit := j.layout.Strips*shape.split, UnitBytes(j.Weights.Type)
	steps := min(prefetchBytes/unit/streams, j.layout.Steps/shape.split)
	return prefetch{Streams: streams * arith.Flag(steps > 0), StreamBytes: steps * unit, UnitBytes: unit}
}
