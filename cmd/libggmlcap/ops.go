package main

// #include "bridge.h"
import "C"

import (
	"encoding/json/v2"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/routing"
)

//export ggmlcap_dense
func ggmlcap_dense(stream C.ggmlcap_stream, op *C.const_dense_op) (status C.ggmlcap_status) {
	defer guard(&status)
	need(op, "op")
	check(streamOf(stream).Dense(ggmlcap.Dense{
		W: weightsOf(op.w), X: bufferOf(op.x), Y: bufferOf(op.y), Bias: bufferOf(op.bias),
		Tokens: uint32(op.tokens), HeadDim: uint32(op.head_dim),
	}))
	return
}

//export ggmlcap_batched
func ggmlcap_batched(stream C.ggmlcap_stream, op *C.const_batched_op) (status C.ggmlcap_status) {
	defer guard(&status)
	need(op, "op")
	check(streamOf(stream).Batched(ggmlcap.Batched{
		W: weightsOf(op.w), X: bufferOf(op.x), Y: bufferOf(op.y), Bias: bufferOf(op.bias),
		Tokens: uint32(op.tokens), RowBytes: uint64(op.row_bytes), BatchBytes: uint64(op.batch_bytes),
	}))
	return
}

//export ggmlcap_gate_up
func ggmlcap_gate_up(stream C.ggmlcap_stream, op *C.const_gate_up_op) (status C.ggmlcap_status) {
	defer guard(&status)
	need(op, "op")
	check(streamOf(stream).GateUp(ggmlcap.GateUp{
		Gate: weightsOf(op.gate), Up: weightsOf(op.up), X: bufferOf(op.x), Y: bufferOf(op.y),
		GateBias: bufferOf(op.gate_bias), UpBias: bufferOf(op.up_bias), Tokens: uint32(op.tokens),
	}))
	return
}

//export ggmlcap_gather
func ggmlcap_gather(stream C.ggmlcap_stream, op *C.const_gather_op) (status C.ggmlcap_status) {
	defer guard(&status)
	need(op, "op")
	check(streamOf(stream).Gather(ggmlcap.Gather{
		Table: weightsOf(op.table), IDs: bufferOf(op.ids), Y: bufferOf(op.y), Tokens: uint32(op.tokens),
	}))
	return
}

func routedOf(routed *C.ggmlcap_routed) ggmlcap.Routed {
	need(routed, "routed")
	return ggmlcap.Routed{
		IDs: bufferOf(routed.ids), Tokens: uint32(routed.tokens), TopK: uint32(routed.top_k),
		ScratchCounts: bufferOf(routed.scratch_counts), ScratchRows: bufferOf(routed.scratch_rows),
	}
}

func projectionOf(projection *C.ggmlcap_projection) ggmlcap.Projection {
	need(projection, "a projection")
	return ggmlcap.Projection{
		W: weightsOf(projection.w), Y: bufferOf(projection.y), Bias: bufferOf(projection.bias), Scale: bufferOf(projection.scale),
	}
}

//export ggmlcap_experts
func ggmlcap_experts(
	stream C.ggmlcap_stream, routed *C.const_routed, projection *C.const_projection, x C.ggmlcap_buffer, slotted C.bool,
) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).Experts(ggmlcap.Experts{
		Routed: routedOf(routed), Projection: projectionOf(projection), X: bufferOf(x), Slotted: bool(slotted),
	}))
	return
}

//export ggmlcap_expert_pair
func ggmlcap_expert_pair(
	stream C.ggmlcap_stream, routed *C.const_routed, first, second *C.const_projection, x C.ggmlcap_buffer,
) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).ExpertPair(ggmlcap.ExpertPair{
		Routed: routedOf(routed), First: projectionOf(first), Second: projectionOf(second), X: bufferOf(x),
	}))
	return
}

//export ggmlcap_swiglu_down
func ggmlcap_swiglu_down(
	stream C.ggmlcap_stream, routed *C.const_routed, projection *C.const_projection, gate, up C.ggmlcap_buffer,
) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).SwiGLUDown(ggmlcap.SwiGLUDown{
		Routed: routedOf(routed), Projection: projectionOf(projection), Gate: bufferOf(gate), Up: bufferOf(up),
	}))
	return
}

func requestOf(handle C.ggmlcap_request) *capability.Request {
	return lookup[*capability.Request](handle.id, "request")
}

//export ggmlcap_request_parse
func ggmlcap_request_parse(source *C.const_char, request *C.ggmlcap_request) (status C.ggmlcap_status) {
	defer guard(&status)
	need(request, "request")
	parsed := new(capability.Request)
	check(json.Unmarshal([]byte(text(source, "json")), parsed))
	request.id = register(parsed, 0)
	return
}

//export ggmlcap_request_close
func ggmlcap_request_close(request C.ggmlcap_request) (status C.ggmlcap_status) {
	defer guard(&status)
	requestOf(request)
	forget(request.id)
	return
}

func operandNamed(name string) routing.Operand {
	for operand := range routing.OperandCount {
		if operand.String() == name {
			return operand
		}
	}
	fail(ggmlcap.ErrInvalid, "no operand is called %q", name)
	return 0
}

//export ggmlcap_run
func ggmlcap_run(stream C.ggmlcap_stream, request C.ggmlcap_request, given *C.const_operand, count C.size_t) (status C.ggmlcap_status) {
	defer guard(&status)
	var operands ggmlcap.Operands
	for _, named := range slice(given, count, "operands") {
		switch operand := operandNamed(text(named.name, "an operand's name")); operand {
		case routing.W:
			operands.W = weightsOf(named.weights)
		case routing.W2:
			operands.W2 = weightsOf(named.weights)
		default:
			operands.Buffers[operand] = bufferOf(named.buffer)
		}
	}
	check(streamOf(stream).Run(*requestOf(request), &operands))
	return
}
