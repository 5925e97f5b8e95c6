package capability

import (
	"math/bits"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Answer returns the plan that holds on every device. The first check that fails decides the rejection code.
func Answer(request Request) (plan Plan) {
	plan.SchemaVersion, plan.Request, plan.Scratch.Kind = SchemaVersion, request, NoScratch
	var refusal *routing.Refusal
	if request.Invocation.Entrypoint.ReadsWeights() {
		refusal = plan.routeProduct()
	} else {
		_, refusal = plan.routeTensors()
	}
	if refusal != nil {
		plan.refuse(refusal)
	}
	return plan
}

func (p *Plan) routeProduct() *routing.Refusal {
	request, shape := &p.Request, &p.Request.Invocation
	p.BlockValues, p.BlockBytes = request.Type.BlockValues(), request.Type.BlockBytes()
	if refusal := checkProduct(request); refusal != nil {
		return refusal
	}
	matrix, err := ggml.MatrixBytes(request.Type, shape.N, shape.K)
	if err != nil {
		return refuseSize(err)
	}
	p.WeightBufferCount, p.MinimumWeightBufferBytes = 1, matrix

	var refusal *routing.Refusal
	switch shape.Entrypoint.form() {
	case routing.Dense:
		refusal = p.routeDense()
	case routing.Batched:
		refusal = p.routeBatched()
	case routing.Experts:
		refusal = p.routeExperts()
	case routing.Gather:
		refusal = p.routeGather()
	}
	if refusal != nil {
		return refusal
	}

	overflow, total := bits.Mul64(p.MinimumWeightBufferBytes, uint64(p.WeightBufferCount))
	if overflow != 0 {
		return routing.Refuse(routing.ArithmeticOverflow, "the two weight tensors together have over 2^64 bytes: make them smaller")
	}
	p.MinimumTotalWeightBytes = total
	return checkOptions(request)
}

func checkProduct(request *Request) *routing.Refusal {
	shape := &request.Invocation
	if request.SchemaVersion != SchemaVersion {
		return wrongVersion(request)
	}
	if min(shape.M, shape.N, shape.K) == 0 {
		return routing.Refuse(routing.InvalidDimensions, "M is %d, N is %d and K is %d: make each at least 1", shape.M, shape.N, shape.K)
	}
	if _, err := ggml.RowBytes(request.Type, shape.K); err != nil {
		return refuseSize(err)
	}
	if !request.Workload.fits(shape) {
		return contract("workload %q does not fit %s with %d tokens: use %q",
			request.Workload, shape.Entrypoint, shape.M, NewRequest(*shape, request.Type).Workload)
	}
	policy := &request.Routing
	if policy.ExpertMmThreshold == 0 {
		return contract("expert_mm_threshold is 0: set it to 1 or more")
	}
	if !isPreference(policy.DenseTensorMm) || !isPreference(policy.ExpertTensorMm) {
		return contract("dense_tensor_mm and expert_tensor_mm must each be %q or %q", routing.AutoProbe, routing.ForceSimd)
	}
	return nil
}

func wrongVersion(request *Request) *routing.Refusal {
	return contract("schema_version is %d: set it to %d", request.SchemaVersion, SchemaVersion)
}

func isPreference(preference routing.TensorPreference) bool {
	return preference == routing.AutoProbe || preference == routing.ForceSimd
}

func (w Workload) fits(shape *Invocation) bool {
	switch w {
	case DecodeSingle:
		return shape.M == 1
	case ContinuousWidth:
		return shape.M >= 2 && shape.M <= routing.MaxWidth
	case Prompt:
		return shape.Entrypoint != EmbeddingGather
	case Embedding:
		return shape.Entrypoint == EmbeddingGather
	default:
		return false
	}
}

func checkOptions(request *Request) *routing.Refusal {
	entrypoint := request.Invocation.Entrypoint
	if request.Options.Bias && entrypoint == EmbeddingGather {
		return contract("a gather adds no bias: drop the option")
	}
	if request.Options.ExpertScale && entrypoint.form() != routing.Experts {
		return contract("%s has no experts to scale: drop expert_scale", entrypoint)
	}
	return nil
}
