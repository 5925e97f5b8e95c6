package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

func tensorOf(given *C.ggmlcap_tensor) ggmlcap.Tensor {
	if given == nil || given.buffer.id == 0 {
		return ggmlcap.Tensor{}
	}
	if given.rank > C.GGMLCAP_MAX_RANK {
		fail(ggmlcap.ErrInvalid, "a tensor has rank %d, and the most is %d", given.rank, C.GGMLCAP_MAX_RANK)
	}
	tensor := bufferOf(given.buffer).As(ggml.Type(given.element), unsafe.Slice((*uint32)(&given.shape[0]), given.rank)...)
	if given.strided {
		return tensor.Strided(unsafe.Slice((*uint32)(&given.strides[0]), given.rank)...)
	}
	return tensor
}

func normOf(op *C.ggmlcap_norm_op) ggmlcap.Norm {
	need(op, "op")
	return ggmlcap.Norm{
		X: tensorOf(&op.x), Scale: tensorOf(&op.scale), Shift: tensorOf(&op.shift), Skip: tensorOf(&op.skip), Bias: tensorOf(&op.bias),
		Y: bufferOf(op.y), Sum: bufferOf(op.sum), Mean: bufferOf(op.mean), InvStd: bufferOf(op.inv_std), Epsilon: float32(op.epsilon),
	}
}

//export ggmlcap_layer_norm
func ggmlcap_layer_norm(stream C.ggmlcap_stream, op *C.const_norm_op) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).LayerNorm(normOf(op)))
	return
}

//export ggmlcap_rms_norm
func ggmlcap_rms_norm(stream C.ggmlcap_stream, op *C.const_norm_op) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).RMSNorm(normOf(op)))
	return
}

func matMulOf(op *C.ggmlcap_matmul_op) ggmlcap.MatMul {
	need(op, "op")
	return ggmlcap.MatMul{
		A: tensorOf(&op.a), B: tensorOf(&op.b), Bias: tensorOf(&op.bias), Y: bufferOf(op.y),
		TransA: bool(op.trans_a), TransB: bool(op.trans_b), Activation: routing.Activation(C.GoString(op.activation)),
	}
}

//export ggmlcap_matmul
func ggmlcap_matmul(stream C.ggmlcap_stream, op *C.const_matmul_op) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).MatMul(matMulOf(op)))
	return
}

//export ggmlcap_gemm
func ggmlcap_gemm(stream C.ggmlcap_stream, op *C.const_matmul_op, alpha, beta C.float, c *C.const_tensor) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).Gemm(matMulOf(op), float32(alpha), float32(beta), tensorOf(c)))
	return
}
