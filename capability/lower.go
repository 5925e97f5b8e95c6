package capability

import (
	"math"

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
	product, refusal := plan.lower()
	if refusal != nil {
		return nil, refusal
	}
	return product, nil
}

// lower takes an executable plan.
func (p *Plan) lower() (*routing.Product, *routing.Refusal) {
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

	for operand, size := range product.OperandBytes() {
		if size == math.MaxUint64 {
			return nil, routing.Refuse(routing.ArithmeticOverflow,
				"operand %v has over 2^64 bytes: send fewer tokens", routing.Operand(operand))
		}
	}
	return product, nil
}
