package cudaplan

import (
	"slices"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// maxGroupedExperts is the size of the schedule kernel's histogram.
const maxGroupedExperts = 8192

// tileFlightPercent allows for tiles leaving some multiprocessors idle, and for their copies being small.
const tileFlightPercent = 160

// earlyFlightBytes is how much a block asks for while it waits for its first activations.
const earlyFlightBytes = 20 << 10

// mostSplit is the most blocks that share the K of a tile.
const mostSplit = 6

// bandPanels is how many panels the tile kernel works through at once.
const bandPanels = 16

// terms is how many halves add up to a weight or an activation in a tile.
func (j job) terms() uint32 { return 1 + arith.Flag(j.Weights.Type == ggml.F32) }

// stagedStepBytes is the size of one token's step of activations.
func (j job) stagedStepBytes() uint32 { return 2 * j.terms() * stepValues }

// workspace says where the tile kernel's inputs lie. The number of panels in use comes first.
type workspace struct {
	panelTokens, relayingBlocks              uint32
	matrixOfPanel, seatOfSlot, seats, panels uint64
	relayedWarps, relayedSums, size          uint64
}

// mostPanels bounds the number of panels, whatever the ids are.
func (j job) mostPanels(panelTokens uint32) uint64 {
	if j.Form != routing.Experts {
		return uint64(j.layout.Matrices) * uint64(arith.CeilDiv(j.Tokens, panelTokens))
	}
	return j.MostExpertTiles(j.layout.Matrices, panelTokens)
}

func (j job) workspace(shape tileShape, grid tileGrid) workspace {
	const alignment, seatBytes = 256, 8
	panels, w := j.mostPanels(shape.tokens), workspace{panelTokens: shape.tokens}
	reserve := func(bytes uint64) uint64 {
		at := w.size
		w.size += arith.RoundUp(bytes, alignment)
		return at
	}
	if j.Form == routing.Experts {
		reserve(4)
		w.matrixOfPanel, w.seatOfSlot = reserve(4*panels), reserve(4*j.OutputRows())
	}
	w.seats = reserve(panels * uint64(shape.tokens*shape.split) * seatBytes)
	w.panels = reserve(boundedProduct(panels*uint64(shape.tokens), uint64(j.layout.Steps)*uint64(j.stagedStepBytes())))
	if shape.relayed {
		w.relayingBlocks = uint32(grid.clusters) * shape.clusterBlocks()
		w.relayedWarps, w.relayedSums = reserve(4*uint64(w.relayingBlocks)), reserve(4*shape.sums()*uint64(w.relayingBlocks))
	}
	return w
}

// at binds a piece of the workspace, or a placeholder if there is none.
func (w workspace) at(offset uint64, writes bool) routing.Binding {
	if w.size == 0 {
		return read(routing.Workspace, false)
	}
	return routing.Binding{Operand: routing.Workspace, Offset: offset, Writes: writes}
}

func (j job) tiles(shape tileShape) (routing.Schedule, error) {
	panels, rowTiles := j.mostPanels(shape.tokens), uint64(j.rowTiles(shape))
	if max(panels*uint64(shape.tokens), panels*rowTiles*uint64(shape.clusterBlocks())) > maxIndex {
		return routing.Schedule{}, tooManyTiles()
	}
	grid := j.tileGrid(shape, panels)
	w := j.workspace(shape, grid)
	schedule := routing.Schedule{WorkspaceBytes: w.size}
	var panelsPerMatrix uint32
	if j.Form == routing.Experts {
		schedule.Launches = append(schedule.Launches, j.expertSchedule(w))
	} else {
		panelsPerMatrix = arith.CeilDiv(j.Tokens, shape.tokens)
	}
	schedule.Launches = append(schedule.Launches, j.stage(w, panelsPerMatrix, shape))

	for _, pass := range j.passes() {
		schedule.Launches = append(schedule.Launches, routing.Launch{
			Kernel:   j.tileKernel(shape),
			Geometry: geometry(grid.clusters*uint64(shape.clusterBlocks()), 128*(shape.warpgroups+1), j.tileSharedBytes(shape)),
			Bindings: slices.Concat(j.weightBuffers(pass),
				[]routing.Binding{w.at(w.panels, false), w.at(w.seats, false), w.at(0, false), w.at(w.matrixOfPanel, false)},
				[]routing.Binding{w.at(w.relayedSums, shape.relayed), w.at(w.relayedWarps, shape.relayed)},
				j.outputBuffers(pass)),
			Arguments: struct {
				Layout
				Output                                    output
				PanelsPerMatrix, RowTiles, LastBandPanels divisor
				TileSteps, RelaySteps                     divisor
				WholeTiles                                uint32
			}{
				Layout: j.layout, Output: j.output(), PanelsPerMatrix: divisorOf(panelsPerMatrix),
				RowTiles: divisorOf(uint32(rowTiles)), LastBandPanels: divisorOf(uint32(panels % bandPanels)),
				TileSteps: divisorOf(j.layout.Steps), RelaySteps: divisorOf(uint32(grid.relaySteps)), WholeTiles: uint32(grid.wholeTiles),
			},
		})
	}
	return schedule, nil
}

func (j job) tileKernel(shape tileShape) routing.Kernel {
	slotBytes := j.slotWeightBytes(shape)
	flight := min(j.flight(slotBytes, tileFlightPercent), shape.weightStages)
	earlyFlight := flight
	if j.Form != routing.Experts {
		earlyFlight = min(max(earlyFlightBytes/slotBytes, 1), flight)
	}
	return typedKernel("tile", j.Weights.Type, j.gateUpParameter(), routing.Number("hopper", arith.Flag(j.usesWgmma())),
		routing.Number("even_width", 1-j.Weights.Rows%2), routing.Number("warpgroups", shape.warpgroups), routing.Number("tokens", shape.tokens),
		routing.Number("terms", j.terms()), routing.Number("cluster_blocks", shape.clusterBlocks()), routing.Number("split", shape.split), routing.Number("layers", shape.layers),
		routing.Number("relayed", arith.Flag(shape.relayed)), routing.Number("overlaid", arith.Flag(shape.overlaid())), routing.Number("span", shape.span), routing.Number("batch", shape.batch),
		routing.Number("weight_stages", shape.weightStages), routing.Number("activation_stages", shape.activationStages),
		routing.Number("flight", flight), routing.Number("early_flight", earlyFlight), streamedParameter(j.OutputRows(), j.Weights.Rows))
}

// expertSchedule checks the ids. It fills the scratch of a route that has one, and with a workspace it seats the slots.
func (j job) expertSchedule(w workspace) routing.Launch {
	const warps = 32
	counts, lists := written(routing.ExpertCounts), written(routing.ExpertRows)
	if !j.groupsExperts() {
		counts, lists = read(routing.ExpertCounts, false), read(routing.ExpertRows, false)
	}
	return routing.Launch{
		Kernel:   routing.Kernel{Name: "schedule", Parameters: []routing.Parameter{routing.Number("lists", arith.Flag(j.groupsExperts()))}},
		Geometry: geometry(uint64(j.layout.Matrices), 32*warps, 4*(warps+1+maxGroupedExperts)),
		Bindings: []routing.Binding{
			read(routing.IDs, true), counts, lists, written(routing.Faults),
			w.at(0, true), w.at(w.matrixOfPanel, true), w.at(w.seatOfSlot, true), w.at(w.seats, true),
		},
		Arguments: struct{ Tokens, TopK, Experts, FirstMatrix, Matrices, PanelTokens uint32 }{
			j.Tokens, j.TopK, j.Weights.Matrices, j.layout.FirstMatrix, j.layout.Matrices, w.panelTokens,
		},
	}
}
