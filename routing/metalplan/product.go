package metalplan

import (
	"math"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/msl"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Resident describes a stack as a device buffer holds it: as it is, unless its stride would misalign its blocks.
func Resident(stack ggml.Stack) ggml.Stack {
	if stack.Stride%uint64(msl.Alignment(stack.Type)) != 0 {
		stack.Stride = stack.MatrixBytes()
	}
	return stack
}

// ResidentBytes is the size of the device buffer that holds a loaded stack.
func (Planner) ResidentBytes(_ *routing.Target, stack ggml.Stack) uint64 {
	return Resident(stack).Bytes()
}

// Product schedules one part of a product.
func (Planner) Product(target *routing.Target, product *routing.Product, part routing.Part) (routing.Schedule, error) {
	weights := product.Weights
	if msl.Run(weights.Type) == 0 {
		return routing.Schedule{}, routing.Refuse(routing.UnsupportedType, "Metal has no decoder for %v: use another backend", weights.Type)
	}
	// Kernels count rows and columns in 32 bits, and address bytes in 64.
	if largest := max(product.OutputRows(), uint64(weights.Rows), uint64(weights.Cols), uint64(weights.Matrices)); largest > math.MaxInt32 {
		return routing.Schedule{}, routing.Refuse(routing.InvalidDimensions,
			"Metal counts up to %d rows, columns or matrices, and this op has %d: split it", math.MaxInt32, largest)
	}
	plan := productPlan{target: target, Product: product, part: part}
	if product.Form == routing.Gather {
		plan.addGather()
	} else {
		plan.addProduct()
	}
	return plan.finish()
}

// productPlan builds the schedule of one part.
type productPlan struct {
	builder
	*routing.Product
	part routing.Part
}

// multiplier is a product kernel, with the block of outputs that one threadgroup makes.
type multiplier struct {
	kernel               routing.Kernel
	rows, tokens         uint32
	threads, sharedBytes uint32
	// element is the type in which a tile kernel wants its activations staged. The matvec has none.
	element element
	// spareRows are staged rows past the last that the kernel may read.
	spareRows uint32
	lanesLog2 uint32
	// weightWork prices one weight of a threadgroup, in multiply-adds at the pace of a tile.
	weightWork uint32
	invariant  bool
}

func (m *multiplier) isTiled() bool { return m.element != "" }

func (p *productPlan) addProduct() {
	chosen, tiled := p.chooseTile()
	if !tiled {
		chosen = p.chooseMatvec()
	}
	p.schedule.BatchInvariant = chosen.invariant

	input := p.addInput(&chosen)
	shares := p.addShares(chosen.tokens)
	arguments := productArguments{
		Stack: p.stackArguments(), XRowBytes: input.rowBytes, XBatchBytes: input.batchBytes,
		Deal: shares.deal, Tokens: p.Tokens, TopK: p.TopK, OutputsPerInput: p.outputsPerInput(),
		HasBias: arith.Flag(p.Options.Bias), HasScale: arith.Flag(p.Options.ExpertScale), LanesLog2: chosen.lanesLog2,
	}
	grid := [3]uint32{arith.CeilDiv(p.part.Rows, chosen.rows), shares.count, p.batches()}
	if tiled {
		grid[0], grid[1] = grid[1], grid[0]
	}
	faults := routing.Binding{Operand: routing.Faults, Writes: shares.deal == dealSlots}
	gated := p.Pair == routing.GateUp

	multiply := func(w, bias, scale, y routing.Operand) {
		p.add(routing.Launch{
			Kernel:   chosen.kernel,
			Geometry: geometry(grid, chosen.threads, chosen.sharedBytes),
			Bindings: []routing.Binding{
				reads(w), input.values, writes(reads(y)), shares.ids, optional(gated, routing.W2),
				optional(p.Options.Bias, bias), optional(p.Options.Bias && gated, routing.Bias2),
				optional(p.Options.ExpertScale, scale), input.factors, shares.tiles, faults,
			},
			Work: uint64(chosen.rows*p.stacks()*chosen.weightWork) * uint64(max(p.Weights.Cols, minWorkCols)),
		}, func(start origin) any {
			arguments.Origin = start
			return arguments
		})
	}
	multiply(routing.W, routing.Bias, routing.Scale, routing.Y)
	if p.Pair == routing.TwoOutputs {
		multiply(routing.W2, routing.Bias2, routing.Scale2, routing.Y2)
	}
}

// minWorkCols stands for the fixed cost of a threadgroup, where rows are short.
const minWorkCols = 256

// memoryWork prices reading or writing one value of device memory.
const memoryWork = 32

func (p *productPlan) addGather() {
	const threads = 64
	p.schedule.BatchInvariant = true
	p.add(routing.Launch{
		Kernel:   routing.Kernel{Name: "gather_rows", Parameters: []routing.Parameter{p.typeParameter()}},
		Geometry: geometry([3]uint32{arith.CeilDiv(p.pieces(), threads), p.Tokens, 1}, threads, levelsBytes),
		Bindings: []routing.Binding{reads(routing.W), reads(routing.IDs), writes(reads(routing.Y)), writes(reads(routing.Faults))},
		Work:     threads * msl.PieceValues * memoryWork,
	}, func(start origin) any { return gatherArguments{Stack: p.stackArguments(), Origin: start} })
}

// levelsBytes is LEVELS_BYTES in piece.h.
const levelsBytes = 96

func (p *productPlan) stackArguments() stackArguments {
	return stackArguments{
		RowBytes: p.part.RowBytes(), MatrixBytes: Resident(p.part.Stack).Stride, Cols: p.part.Cols,
		FirstRow: p.part.FirstRow, Rows: p.part.Rows, AllRows: p.Weights.Rows,
		FirstMatrix: p.part.FirstMatrix, Matrices: p.part.Matrices, AllMatrices: p.Weights.Matrices,
	}
}

func (p *productPlan) typeParameter() routing.Parameter {
	return routing.Parameter{Name: "type", Value: p.Weights.Type.String()}
}

// kernel names a product kernel for the op's type and pairing.
func (p *productPlan) kernel(name string, shape ...routing.Parameter) routing.Kernel {
	parameters := append([]routing.Parameter{p.typeParameter()}, shape...)
	if p.Pair == routing.GateUp {
		parameters = append(parameters, routing.Parameter{Name: "pair", Value: "gate_up"})
	}
	return routing.Kernel{Name: name, Parameters: parameters}
}

func (p *productPlan) pieces() uint32 { return arith.CeilDiv(p.Weights.Cols, msl.PieceValues) }

// stacks counts the stacks that one launch reads.
func (p *productPlan) stacks() uint32 { return 1 + arith.Flag(p.Pair == routing.GateUp) }

// batches counts the part's batches.
func (p *productPlan) batches() uint32 {
	if p.Form == routing.Batched {
		return p.part.Matrices
	}
	return 1
}

// outputsPerInput counts the rows of y that one row of x feeds.
func (p *productPlan) outputsPerInput() uint32 {
	if p.Input == routing.Rows {
		return p.TopK
	}
	return 1
}
