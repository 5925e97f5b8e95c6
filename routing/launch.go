package routing

import (
	"strconv"
	"strings"
)

// Operand names a buffer of an op.
type Operand uint8

// The operands.
const (
	W Operand = iota
	W2
	X
	X2
	IDs // u32 expert ids [tokens, TopK], or token ids [tokens]
	Bias
	Bias2
	Scale
	Scale2
	Skip
	Shift
	A
	B
	C
	Y
	Y2
	Sum
	Mean
	InvStd
	ExpertCounts // htpe, u32 [experts]; given on expert matrix routes only
	ExpertRows   // hids, i32 [experts, tokens]; likewise
	Workspace    // the stream's own, of Schedule.WorkspaceBytes, with arbitrary contents
	Faults       // the stream's own FaultBytes, always given
	OperandCount
)

// OperandAlignment is the byte alignment of every operand but the weights.
const OperandAlignment = 16

// A kernel that meets a bad id stores token+1 in one u32 of Faults, and reads and writes nothing through that id.
const (
	FaultOutOfRange = 0
	FaultRepeated   = 1
	FaultBytes      = 16
)

// Binding gives a kernel one operand, from Offset bytes on.
type Binding struct {
	Operand Operand
	Offset  uint64
	Writes  bool
}

// Parameter is one compile-time choice of a kernel.
type Parameter struct {
	Name, Value string
}

// Number returns a numeric parameter.
func Number(name string, value uint32) Parameter {
	return Parameter{name, strconv.FormatUint(uint64(value), 10)}
}

// Kernel names one instantiation of a kernel template.
type Kernel struct {
	Name       string
	Parameters []Parameter
}

// String spells the kernel as plans and receipts do: matvec<type=Q4_K,rows=2>.
func (k Kernel) String() string {
	if len(k.Parameters) == 0 {
		return k.Name
	}
	pairs := make([]string, len(k.Parameters))
	for i, parameter := range k.Parameters {
		pairs[i] = parameter.Name + "=" + parameter.Value
	}
	return k.Name + "<" + strings.Join(pairs, ",") + ">"
}

// Geometry is the size of a launch.
type Geometry struct {
	Grid        [3]uint32 `json:"grid"`
	Threads     [3]uint32 `json:"threads"`
	SharedBytes uint32    `json:"shared_bytes"`
}

// Dispatch is a launch as a driver sees it. Plans predict dispatches and executors report them.
type Dispatch struct {
	Kernel string `json:"kernel"`
	Geometry
}

// Launch is all that an executor needs to send one kernel.
type Launch struct {
	Kernel Kernel
	Geometry
	// Bindings are the kernel's buffers, in its own order.
	Bindings []Binding
	// Arguments is the kernel's argument struct, by value. A GPU's has fixed-size fields and no implicit padding.
	Arguments any
	// Part is the index of the weights' part that W and W2 stand for.
	Part int
	// Work estimates the launch's length in multiply-adds, for executors that answer to a watchdog. It may be 0.
	Work uint64
}

// Dispatch returns what the driver should see of l.
func (l *Launch) Dispatch() Dispatch { return Dispatch{l.Kernel.String(), l.Geometry} }
