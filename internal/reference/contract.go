package reference

import (
	"cmp"
	"fmt"
	"math"
	"sort"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

const (
	smallestNormal = 0x1p-126
	// outputUlps is 4 for an epilogue's arithmetic and 1 for the F32 result.
	outputUlps = 5
	// siluSlope bounds the derivative of silu.
	siluSlope = 1.1
	// Fewer outputs than this say too little about a relative L2 error: one of them may be near zero by chance.
	minRelativeOutputs = 256
)

// Contract is the accuracy that a path promises.
type Contract struct {
	// Tolerance is t in: |error| <= t * ‖x‖₂ * ‖w‖₂ + 2^-24 * ‖x‖₁.
	Tolerance float64
	// RelativeL2 is the limit over all outputs, for Gaussian data.
	RelativeL2 float64
}

// ContractFor returns the contract of weights on a backend.
func ContractFor(backend routing.Backend, weights ggml.Stack, options routing.Options) Contract {
	onCPU, quantized := backend == routing.CPU, weights.Type.IsQuantized()
	switch {
	case weights.Type == ggml.F32, onCPU && options.Exact, onCPU && quantized && weights.Cols < 256:
		return Contract{1e-5, 1e-5}
	case onCPU && quantized:
		return Contract{5e-3, 7.5e-3}
	default:
		return Contract{1e-3, 1e-3}
	}
}

// Bound is the error allowed in one F32 sum, given the norms of its input and the L2 norm of its weights.
func (c Contract) Bound(inputL2, inputL1, weightL2 float64) float64 {
	return c.Tolerance*inputL2*weightL2 + 0x1p-24*inputL1
}

// Expected is the right value, and the error allowed, at each crossing of some rows and columns of an output.
type Expected struct {
	Rows, Cols []int
	// Width is the length of a row of the output.
	Width          int
	Values, Bounds []float64
	// RelativeL2 is the contract's limit, or 0 if it has none.
	RelativeL2 float64

	exact bool
}

func newExpected(rows, cols []int, width int, relativeL2 float64) *Expected {
	count := len(rows) * len(cols)
	return &Expected{
		Rows: rows, Cols: cols, Width: width, RelativeL2: relativeL2,
		Values: make([]float64, count), Bounds: make([]float64, count),
	}
}

// Spread picks up to limit of count indices, ascending, with both ends and in no fixed rhythm. Limit 0 picks all.
func Spread(count, limit int) []int {
	if limit <= 0 || limit > count {
		limit = count
	}
	indices := make([]int, limit)
	for i := range indices {
		start, end := i*count/limit, (i+1)*count/limit
		indices[i] = start + int(uint64(i)*0x9e3779b97f4a7c15>>33)%(end-start)
	}
	if limit > 1 {
		indices[limit-1] = count - 1
	}
	return indices
}

// Index returns the flat index in the output of Values[position].
func (e *Expected) Index(position int) int {
	return e.Rows[position/len(e.Cols)]*e.Width + e.Cols[position%len(e.Cols)]
}

// At returns the right value and the whole error allowed at a flat index of the output, if that was computed.
func (e *Expected) At(index int) (value, bound float64, ok bool) {
	position, ok := sort.Find(len(e.Values), func(position int) int { return cmp.Compare(index, e.Index(position)) })
	if !ok {
		return 0, 0, false
	}
	return e.Values[position], e.bound(position), true
}

func (e *Expected) bound(position int) float64 {
	if e.exact {
		return e.Bounds[position]
	}
	return e.Bounds[position] + outputUlps*ulp(e.Values[position])
}

// gate turns e into silu(e) * up, and carries the bounds of both through.
func (e *Expected) gate(up *Expected) {
	for i, value := range e.Values {
		gate, gateBound := silu(value), siluSlope*e.Bounds[i]
		e.Values[i] = gate * up.Values[i]
		e.Bounds[i] = gateBound*(math.Abs(up.Values[i])+up.Bounds[i]) + math.Abs(gate)*up.Bounds[i]
	}
}

// Report is how an output compares with the reference.
type Report struct {
	Compared int
	// Outside counts the outputs past their bound.
	Outside int
	// Worst is the largest error as a share of its bound, so at most 1 passes. It is +Inf for a NaN.
	Worst      float64
	RelativeL2 float64

	worstRow, worstCol  int
	worstGot, worstWant float64
	relativeLimit       float64
}

// Compare judges a whole packed output at the expected positions.
func (e *Expected) Compare(output []float32) Report {
	report := Report{Compared: len(e.Values), relativeLimit: e.RelativeL2}
	var errorSquares, valueSquares float64
	for i, want := range e.Values {
		row, col := e.Rows[i/len(e.Cols)], e.Cols[i%len(e.Cols)]
		got := float64(output[row*e.Width+col])
		difference := math.Abs(got - want)
		share := difference / e.bound(i)
		switch {
		case difference == 0:
			share = 0
		case math.IsNaN(share):
			share = math.Inf(1)
		}
		if share > 1 {
			report.Outside++
		}
		if share > report.Worst {
			report.Worst, report.worstRow, report.worstCol, report.worstGot, report.worstWant = share, row, col, got, want
		}
		errorSquares += difference * difference
		valueSquares += want * want
	}
	if errorSquares != 0 {
		report.RelativeL2 = math.Sqrt(errorSquares / valueSquares)
	}
	return report
}

// ulp is the spacing of float32 values at x.
func ulp(x float64) float64 {
	_, exponent := math.Frexp(max(math.Abs(x), smallestNormal))
	return math.Ldexp(1, exponent-24)
}

// Err describes the worst output, if any is past its bound.
func (r Report) Err() error {
	if r.Outside == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d outputs are past their bound: row %d, column %d is %.9g for %.9g, %.3g times its bound",
		r.Outside, r.Compared, r.worstRow, r.worstCol, r.worstGot, r.worstWant, r.Worst)
}

// GaussianErr is Err, and also applies the limit on the relative L2 error, which holds for Gaussian data.
func (r Report) GaussianErr() error {
	if r.Outside == 0 && r.relativeLimit > 0 && r.Compared >= minRelativeOutputs && r.RelativeL2 > r.relativeLimit {
		return fmt.Errorf("the relative L2 error is %.3g, and the limit is %.3g", r.RelativeL2, r.relativeLimit)
	}
	return r.Err()
}
