package cpuplan

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/arith"
	"github.com/ggmlcap/ggmlcap/routing"
)

// The kernels of MatMul and Gemm.
const (
	StageLeft    = "stage_left" // converts StageRows rows a task
	MultiplyGemm = "gemm"       // one block of columns by one block of rows a task
)

// StageRows rows of a transposed operand fill two cache lines.
const StageRows = 32

// AddedRows rows of Right are read side by side for a product of one row.
const AddedRows = 8

// GemmLayout is the argument of each launch of a MatMul or Gemm.
type GemmLayout struct {
	routing.Gemm
	Instructions routing.Feature
	Method       Method
	// A task multiplies BlockTokens rows of Left by BlockRows columns of Right, packing Depth steps of those at a time.
	BlockRows, BlockTokens, Depth uint32

	// Staged holds Left as F32. It is empty if the microkernels can read the operand itself.
	Staged         Region
	StagedRowBytes uint64
	// Workers holds one Scratch for each worker. Row, in that, has room for two rows of a block.
	Workers Region
	Scratch Scratch
	Row     Region
}

// ReadsAsWeights reports whether each column of Right lies as a row of weights does.
func (l *GemmLayout) ReadsAsWeights() bool {
	return l.Right.RowStride == 1 && l.K > 0 && (l.N == 1 || l.Right.ColStride >= uint64(l.K))
}

// Gemm schedules a MatMul or Gemm.
func (Planner) Gemm(target *routing.Target, gemm *routing.Gemm) (routing.Schedule, error) {
	l := &GemmLayout{Gemm: *gemm, Instructions: Instructions(target), Method: Floats}
	invariant := true
	if l.ReadsAsWeights() {
		l.Method, invariant = floatMethod(l.Instructions, uint64(l.M), gemm.BatchInvariant)
	}
	l.chooseBlocks(target)
	rows, depth := uint64(l.Batches)*uint64(l.M), uint64(l.K)
	workspace := routing.Binding{Operand: routing.Workspace, Writes: true}
	var launches []routing.Launch
	var workers uint32
	add := func(name string, columns, rows uint64, cycles float64, bindings []routing.Binding) {
		geometry := Geometry(columns, rows, Workers(target, columns*rows, cycles))
		workers = max(workers, geometry.Threads[0])
		launches = append(launches, routing.Launch{
			Kernel: KernelFor(name, l.Instructions, l.Type, l.Method), Geometry: geometry, Bindings: append(bindings, workspace), Arguments: l,
		})
	}

	if depth > 0 && (l.Type != ggml.F32 || depth > 1 && l.Left.ColStride != 1) {
		l.StagedRowBytes = arith.RoundUp(4*depth, cacheLine) + 64 // so that the rows of a tile fall in different cache sets
		if l.StagedRowBytes > target.Limits.BufferBytes/rows {
			return routing.Schedule{}, routing.Refuse(routing.InvalidDimensions,
				"%d rows of %d values need a workspace past the limit of %d bytes: send fewer at a time", rows, depth, target.Limits.BufferBytes)
		}
		add(StageLeft, arith.CeilDiv(uint64(l.M), StageRows), uint64(l.Batches), float64(rows*depth)/2, l.Bindings()[:1])
	}
	// About 30 products, or 4 values of Right, take a cycle.
	cycles := float64(l.N) * float64(depth+8) * (float64(rows)/30 + float64(l.tokenBlocks())/4)
	add(MultiplyGemm, l.columnBlocks(), l.tokenBlocks(), cycles, l.Bindings())
	return routing.Schedule{Launches: launches, WorkspaceBytes: l.allot(rows, workers), BatchInvariant: invariant && !l.Swapped}, nil
}

func (l *GemmLayout) columnBlocks() uint64 { return arith.CeilDiv(uint64(l.N), uint64(l.BlockRows)) }

func (l *GemmLayout) tokenBlocks() uint64 {
	return uint64(l.Batches) * arith.CeilDiv(uint64(l.M), uint64(l.BlockTokens))
}

// chooseBlocks takes blocks that stay in the second-level cache. With few rows, speed is that of reading Right,
// so blocks are wide and shallow, which makes long streams of it.
func (l *GemmLayout) chooseBlocks(target *routing.Target) {
	const fewRows, floatRun, fewestRowsWorthPacking = 16, 32, 64
	rows, wanted := uint64(l.M), tasksPerThread*threads(target)
	l.BlockTokens, l.BlockRows, l.Depth = uint32(arith.CeilDiv(rows, arith.CeilDiv(rows, maxBlockTokens))), 128, FloatDepth
	// The portable microkernel's sums depend on the depth.
	if rows <= fewRows && l.Instructions != Generic && !l.ReadsAsWeights() {
		l.BlockRows, l.Depth, wanted = 1024, floatRun, threads(target)
		if rows == 1 {
			l.BlockRows = 4096
		}
	}
	for l.BlockRows > TileRows && (l.columnBlocks()*l.tokenBlocks() < wanted || l.BlockRows/2 >= l.N) {
		l.BlockRows /= 2
	}
	for l.BlockTokens >= 2*fewestRowsWorthPacking && l.columnBlocks()*l.tokenBlocks() < threads(target) {
		l.BlockTokens = (l.BlockTokens + 1) / 2
	}
}

func (l *GemmLayout) allot(rows uint64, workers uint32) uint64 {
	var workspace, worker arena
	columns, tokens := uint64(l.BlockRows), uint64(l.BlockTokens)
	l.Scratch.Inputs = worker.take(8 * tokens)
	l.Scratch.Edge = worker.take(TileRows * ByteDepth)
	l.Scratch.Floats = worker.take(4 * columns * uint64(l.Depth))
	l.Scratch.Sums = worker.take(4 * columns * tokens)
	l.Row = worker.take(2 * 4 * columns)
	l.Scratch.Bytes = worker.bytes
	l.Staged = workspace.take(rows * l.StagedRowBytes)
	l.Workers = workspace.take(uint64(workers) * worker.bytes)
	return workspace.bytes
}
