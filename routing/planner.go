package routing

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/ggml"
)

// Planner chooses kernels and geometry for one backend. Its methods are pure.
type Planner interface {
	// Targets lists the backend's named targets.
	Targets() []Target
	// Knobs lists what can be tuned on the target.
	Knobs(target *Target) []Knob
	// ResidentBytes is the size of the device buffer that holds a loaded stack.
	ResidentBytes(target *Target, stack ggml.Stack) uint64
	// Product schedules one part of a product. Its error is a *Refusal.
	Product(target *Target, product *Product, part Part) (Schedule, error)
	// Norm and Gemm schedule an op whose output is not empty. Their error is a *Refusal.
	Norm(target *Target, norm *Norm) (Schedule, error)
	Gemm(target *Target, gemm *Gemm) (Schedule, error)
}

// Schedule is the launches of an op, in order.
type Schedule struct {
	Launches       []Launch
	WorkspaceBytes uint64
	// BatchInvariant says that each token gets the bits that it would get alone.
	BatchInvariant bool
}

// RejectionCode is the stable reason why a request cannot run.
type RejectionCode string

// The rejection codes.
const (
	InvalidDimensions        RejectionCode = "invalid_dimensions"
	InvalidOperationContract RejectionCode = "invalid_operation_contract"
	UnsupportedType          RejectionCode = "unsupported_type"
	UnsupportedLayout        RejectionCode = "unsupported_layout"
	UnsupportedRegime        RejectionCode = "unsupported_regime"
	ArithmeticOverflow       RejectionCode = "arithmetic_overflow"
)

// Refusal says why a request cannot run, and what to change.
type Refusal struct {
	Code       RejectionCode
	Diagnostic string
}

// Refuse returns a refusal with a formatted diagnostic.
func Refuse(code RejectionCode, format string, args ...any) *Refusal {
	return &Refusal{code, fmt.Sprintf(format, args...)}
}

func (r *Refusal) Error() string { return string(r.Code) + ": " + r.Diagnostic }
