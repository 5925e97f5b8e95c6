package capability

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

const (
	// strideAlignment is the byte multiple of a strided input's strides.
	strideAlignment = 32
	// headAlignment is the multiple of a permuted input's head size.
	headAlignment = 32
	// q6kDispatchTokens is the most tokens that one dispatch of the Q6_K width route is counted for.
	q6kDispatchTokens = 5
)

func (p *Plan) routeDense() *routing.Refusal {
	switch shape := &p.Request.Invocation; shape.Entrypoint {
	case DenseAuto:
		p.routeDenseAuto()
	case DensePerm021Bf16:
		if shape.HeadDim == 0 || shape.HeadDim%headAlignment != 0 || shape.K%shape.HeadDim != 0 {
			return contract("head_dim is %d: make it a multiple of %d that divides K (%d)", shape.HeadDim, headAlignment, shape.K)
		}
		p.accept(routing.DensePerm021TensorMm, Prompt, "tiled product that reads its BF16 input head by head")
	case DenseGateUpSiluPair:
		p.WeightBufferCount = 2
		p.accept(routing.FusedGateUpSilu, DecodeSingle, "gate, up and SiLU in one pass over the input")
	default:
		return contract("%q is not an entry point", shape.Entrypoint)
	}
	return nil
}

func (p *Plan) routeDenseAuto() {
	request, shape := &p.Request, &p.Request.Invocation
	switch route := request.Routing.DenseRoute(request.Type, shape.M, shape.K); route {
	case routing.DenseMv, routing.DenseMvNr2:
		p.accept(route, DecodeSingle, "one matrix-vector product for each token")
	case routing.DenseMmSimdgroup, routing.DenseMmDeviceSelected:
		p.accept(route, Prompt, "tiled matrix product")
	default:
		p.accept(route, ContinuousWidth, "the tokens share each pass over the weights")
		if route == routing.DenseQ6kWidthMn && shape.M > q6kDispatchTokens {
			p.Dispatches = 2
		}
	}
}

func (p *Plan) routeBatched() *routing.Refusal {
	request, shape := &p.Request, &p.Request.Invocation
	tiled := shape.Entrypoint == DenseBatchedMm
	if tiled != (shape.M > routing.MaxWidth) {
		return contract("M is %d: use %s up to %d tokens, and %s above", shape.M, DenseBatchedMv, routing.MaxWidth, DenseBatchedMm)
	}
	if shape.Batch == 0 {
		return contract("batch is 0: make it at least 1")
	}
	span, err := ggml.BatchedBytes(request.Type, shape.Batch, shape.N, shape.K)
	if err != nil {
		return refuseSize(err)
	}
	p.MinimumWeightBufferBytes = span

	if !tiled {
		route := routing.DenseBatchedMv
		if request.Routing.DenseNr2(request.Type) {
			route = routing.DenseBatchedMvNr2
		}
		p.accept(route, DecodeSingle, "matrix-vector products, each batch with its own matrix")
		return nil
	}
	row := uint64(shape.K) * 4
	if shape.Strided && (min(shape.RowBytes, shape.BatchBytes) < row || (shape.RowBytes|shape.BatchBytes)%strideAlignment != 0) {
		return routing.Refuse(routing.UnsupportedLayout,
			"row_bytes is %d and batch_bytes %d: make both multiples of %d, and at least %d",
			shape.RowBytes, shape.BatchBytes, strideAlignment, row)
	}
	route := request.Routing.DenseTensorMm.Choose(routing.DenseBatchedMmDeviceSelected, routing.DenseBatchedMmSimdgroup)
	p.accept(route, Prompt, "tiled products, each batch with its own matrix")
	return nil
}

func (p *Plan) routeGather() *routing.Refusal {
	if p.Request.Workload != Embedding {
		return routing.Refuse(routing.UnsupportedRegime, "a gather has no %q route: use workload %q", p.Request.Workload, Embedding)
	}
	route := routing.EmbeddingGather
	switch p.Request.Type {
	case ggml.Q2_K:
		route = routing.EmbeddingQ2K
	case ggml.Q8_0:
		route = routing.EmbeddingQ8_0
	}
	p.accept(route, Embedding, "decodes one row of the table for each token")
	return nil
}
