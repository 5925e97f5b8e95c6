package metalplan

// The argument structs, field for field as the kernels declare them.

type origin [3]uint32

// stackArguments is Stack in weights.h.
type stackArguments struct {
	RowBytes, MatrixBytes              uint64
	Cols                               uint32
	FirstRow, Rows, AllRows            uint32
	FirstMatrix, Matrices, AllMatrices uint32
	_                                  uint32
}

// deal says how output rows are dealt to threadgroups; see product.h.
type deal uint32

const (
	dealTokens deal = iota
	dealSlots
	dealListed
)

// productArguments is ProductArgs in product.h.
type productArguments struct {
	Stack                  stackArguments
	XRowBytes, XBatchBytes uint64
	Origin                 origin
	Deal                   deal
	Tokens, TopK           uint32
	OutputsPerInput        uint32
	HasBias, HasScale      uint32
	LanesLog2              uint32
}

// stageArguments is StageArgs in stage_rows.metal.
type stageArguments struct {
	RowBytes, BatchBytes, HeadBytes uint64
	Origin                          origin
	Cols, HeadDim, BatchRows        uint32
	Run                             uint32
	_                               uint32
}

// gatherArguments is GatherArgs in gather_rows.metal.
type gatherArguments struct {
	Stack  stackArguments
	Origin origin
	_      uint32
}

// listArguments is ListArgs in lists.h.
type listArguments struct {
	Origin                   origin
	Tokens, TopK, AllExperts uint32
	FirstExpert, Experts     uint32
	TileTokens, Tiles        uint32
}
