package capability

import (
	"math"
	"slices"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Lower reduces a request to the product that it computes. It fails with a *routing.Refusal.
func Lower(request Request) (*routing.Product, error) {
	plan := Answer(request)
	if !plan.Executable {
		return nil, plan.Err()
	}
	if entrypoint := request.Invocation.Entrypoint; !entrypoint.ReadsWeights() {
		return nil, contract("%s reads no weights", entrypoint)
	}
	var program Program
	if refusal := plan.lower(&program); refusal != nil {
		return nil, refusal
	}
	return program.Product, nil
}

// lower gives a program the product of an executable plan, and the sizes of its operands.
func (p *Plan) lower(program *Program) *routing.Refusal {
	request, shape := &p.Request, &p.Request.Invocation
	product := &routing.Product{
		Route:    p.Route,
		Weights:  ggml.Stack{Type: request.Type, Rows: shape.N, Cols: shape.K, Matrices: 1},
		Form:     shape.Entrypoint.form(),
		Tokens:   shape.M,
		TopK:     1,
		RowBytes: uint64(shape.K) * 4,
		Options:  request.Options,
		Policy:   request.Routing,

		ForcesMatvec: shape.Entrypoint == ExpertForceMv,
	}
	product.Weights.Stride = product.Weights.MatrixBytes()

	switch product.Form {
	case routing.Batched:
		product.Weights.Matrices = shape.Batch
		product.BatchBytes = routing.SaturatingMul(uint64(shape.M), product.RowBytes)
	case routing.Experts:
		product.Weights.Matrices, product.TopK = shape.Experts, shape.TopK
		if shape.Experts > 1 {
			product.Weights.Stride = shape.ExpertStrideBytes
		}
	}
	switch {
	case shape.Entrypoint == DenseBatchedMm && shape.Strided:
		product.RowBytes, product.BatchBytes = shape.RowBytes, shape.BatchBytes
	case shape.Entrypoint == DensePerm021Bf16:
		product.Input, product.HeadDim = routing.Permuted, shape.HeadDim
	case shape.Entrypoint == DenseGateUpSiluPair:
		product.Pair = routing.GateUp
	case shape.Entrypoint == ExpertPooledPair:
		product.Pair = routing.TwoOutputs
	case shape.Entrypoint == ExpertSwiGluDownQ4:
		product.Input = routing.SwiGLU
	case shape.isSlotted():
		product.Input = routing.Slotted
	}

	program.Product, program.Operands = product, product.OperandBytes()
	return checkOverflow(&program.Operands, "send fewer tokens")
}

func checkOverflow(sizes *routing.OperandBytes, advice string) *routing.Refusal {
	if operand := slices.Index(sizes[:], math.MaxUint64); operand >= 0 {
		return routing.Refuse(routing.ArithmeticOverflow, "operand %v has over 2^64 bytes: %s", routing.Operand(operand), advice)
	}
	return nil
}
