package capability

import (
	"errors"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

func contract(format string, args ...any) *routing.Refusal {
	return routing.Refuse(routing.InvalidOperationContract, format, args...)
}

// refuseSize gives a code and advice to an error of ggml's byte helpers, for weights with no empty dimension.
func refuseSize(err error) *routing.Refusal {
	code, advice := routing.ArithmeticOverflow, "make the weights smaller"
	switch {
	case errors.Is(err, ggml.ErrType):
		code, advice = routing.UnsupportedType, "use a quantized or floating-point type"
	case errors.Is(err, ggml.ErrShape):
		code, advice = routing.UnsupportedLayout, "pad K, or use a type with smaller blocks"
	case errors.Is(err, ggml.ErrStride):
		code, advice = routing.UnsupportedLayout, "raise expert_stride_bytes"
	}
	return &routing.Refusal{Code: code, Diagnostic: err.Error() + ": " + advice}
}

func asRefusal(err error) *routing.Refusal {
	if refusal, ok := errors.AsType[*routing.Refusal](err); ok {
		return refusal
	}
	return contract("%v", err)
}
