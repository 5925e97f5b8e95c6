package capability

import (
	"math"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

func (p *Plan) routeExperts() *routing.Refusal {
	request, shape := &p.Request, &p.Request.Invocation
	switch {
	case shape.TopK == 0 || shape.TopK > shape.Experts:
		return contract("top_k is %d: it must be from 1 to n_experts (%d)", shape.TopK, shape.Experts)
	case !shape.IDsInRange:
		return contract("ids_within_expert_range is false: every id must be below n_experts")
	case shape.ExpertStrideBytes > math.MaxInt64:
		return contract("expert_stride_bytes is %d: keep it below 2^63", shape.ExpertStrideBytes)
	}
	span, err := ggml.ExpertBytes(request.Type, shape.Experts, shape.N, shape.K, shape.ExpertStrideBytes)
	if err != nil {
		refusal := refuseSize(err)
		// Schema 1 fixes a different code for this entry point's short stride.
		if shape.Entrypoint == ExpertSwiGluDownQ4 && refusal.Code == routing.UnsupportedLayout {
			refusal.Code = routing.InvalidOperationContract
		}
		return refusal
	}
	p.MinimumWeightBufferBytes = span

	switch {
	case shape.Entrypoint == ExpertSwiGluDownQ4:
		p.accept(routing.ExpertSwiGluDownQ4, DecodeSingle, "SwiGLU, then one matrix-vector product for each slot")
		return nil
	case shape.Entrypoint != ExpertForceMv && request.Routing.GroupsExperts(shape.M, shape.K):
		return p.routeGroupedExperts()
	case shape.Entrypoint == ExpertPooledPair || shape.isSlotted():
		return contract("paired and slotted products need over expert_mm_threshold (%d) tokens and K of 32 or more, "+
			"but there are %d tokens and K is %d: use %s", request.Routing.ExpertMmThreshold, shape.M, shape.K, ExpertForceMv)
	}
	route := routing.ExpertMv
	if request.Routing.ExpertNr2(request.Type) {
		route = routing.ExpertMvNr2
	}
	p.accept(route, DecodeSingle, "one matrix-vector product for each slot")
	return nil
}

func (i *Invocation) isSlotted() bool { return i.Entrypoint == ExpertPooled && i.Slotted }

func (p *Plan) routeGroupedExperts() *routing.Refusal {
	shape, preference := &p.Request.Invocation, p.Request.Routing.ExpertTensorMm
	if !shape.IDsDistinct {
		return contract("ids_are_distinct_per_token is false, but grouping by expert needs distinct ids: use %s", ExpertForceMv)
	}
	counts, rows := routing.ExpertScratchBytes(shape.Experts, shape.M)
	if rows == math.MaxUint64 {
		return routing.Refuse(routing.ArithmeticOverflow,
			"the schedule of %d experts and %d tokens has over 2^64 bytes: send fewer tokens", shape.Experts, shape.M)
	}

	var route routing.Route
	switch {
	case shape.Entrypoint == ExpertAutoAllocated:
		route = preference.Choose(routing.ExpertMmDeviceSelected, routing.ExpertMmSimdgroup)
	case shape.Entrypoint == ExpertPooledPair:
		route = preference.Choose(routing.ExpertPooledPairMmDeviceSelected, routing.ExpertPooledPairMmSimdgroup)
		p.WeightBufferCount = 2
	case shape.Slotted:
		route = preference.Choose(routing.ExpertPooledSlottedMmDeviceSelected, routing.ExpertPooledSlottedMmSimdgroup)
	default:
		route = preference.Choose(routing.ExpertPooledMmDeviceSelected, routing.ExpertPooledMmSimdgroup)
	}
	p.accept(route, Prompt, "groups the slots by expert, then multiplies in tiles")
	p.RequiresDeviceProbe = true
	p.Dispatches, p.Barriers = 1+p.WeightBufferCount, 1
	p.Scratch = Scratch{
		Kind:           ExpertMmScratch,
		CountsBytes:    counts,
		RowsBytes:      rows,
		CallerOwned:    shape.Entrypoint != ExpertAutoAllocated,
		ScheduleReused: shape.Entrypoint == ExpertPooledPair,
	}
	return nil
}
