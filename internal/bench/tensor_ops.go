package bench

import (
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

func packed(t ggml.Type, shape ...uint32) routing.Tensor {
	return routing.Tensor{Type: t, Shape: routing.NewDims(shape...)}
}

// norm takes M rows of K. A layer norm has a shift, and a Skip norm writes its sum.
func norm(entrypoint capability.Entrypoint) builder {
	return func(s Shape, t ggml.Type, _ routing.Policy) capability.Request {
		request := capability.NewTensorRequest(entrypoint)
		shape := &request.Invocation.Norm
		shape.X, shape.Scale = packed(t, s.M, s.K), packed(t, s.K)
		if entrypoint == capability.LayerNorm || entrypoint == capability.SkipLayerNorm {
			shape.Shift = shape.Scale
		}
		if entrypoint.AddsSkip() {
			shape.Skip, shape.Sum = shape.X, true
		}
		return request
	}
}

// matMul takes a batch from the experts column. B is [K, N], or [N, K] if it is transposed.
func matMul(entrypoint capability.Entrypoint, transposed bool) builder {
	return func(s Shape, t ggml.Type, _ routing.Policy) capability.Request {
		request, batch := capability.NewTensorRequest(entrypoint), max(s.Experts, 1)
		shape := &request.Invocation.Gemm
		shape.A, shape.B, shape.TransB = packed(t, batch, s.M, s.K), packed(t, batch, s.K, s.N), transposed
		if transposed {
			shape.B = packed(t, batch, s.N, s.K)
		}
		return request
	}
}

// mulMat multiplies F16 by F16 into F16, as cuBLAS does. F16 weights with F32 activations are the op dense_auto.
func mulMat(s Shape, t ggml.Type, policy routing.Policy) capability.Request {
	if t == ggml.F16 {
		return matMul(capability.MatMul, true)(s, t, policy)
	}
	return product(capability.DenseAuto)(s, t, policy)
}
