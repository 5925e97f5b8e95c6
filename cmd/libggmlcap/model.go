package main

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
)

func modelOf(handle C.ggmlcap_model) *ggml.Model { return lookup[*ggml.Model](handle.id, "model") }

//export ggmlcap_model_open
func ggmlcap_model_open(path *C.const_char, model *C.ggmlcap_model) (status C.ggmlcap_status) {
	defer guard(&status)
	need(model, "model")
	model.id = register(must(ggml.Open(text(path, "path"))), 0)
	return
}

//export ggmlcap_model_tensors
func ggmlcap_model_tensors(model C.ggmlcap_model, output **C.char) (status C.ggmlcap_status) {
	defer guard(&status)
	var tensors []map[string]any
	for _, tensor := range modelOf(model).Tensors {
		tensors = append(tensors, map[string]any{"name": tensor.Name, "type": tensor.Type, "shape": tensor.Shape, "bytes": tensor.Bytes})
	}
	giveJSON(tensors, output)
	return
}

//export ggmlcap_model_number
func ggmlcap_model_number(model C.ggmlcap_model, key *C.const_char, value *C.double) (status C.ggmlcap_status) {
	defer guard(&status)
	number, found := modelOf(model).Number(text(key, "key"))
	if !found {
		fail(ggmlcap.ErrInvalid, "the model has no number %q", C.GoString(key))
	}
	*need(value, "value") = C.double(number)
	return
}

//export ggmlcap_model_text
func ggmlcap_model_text(model C.ggmlcap_model, key *C.const_char, value **C.char) (status C.ggmlcap_status) {
	defer guard(&status)
	found, ok := modelOf(model).Text(text(key, "key"))
	if !ok {
		fail(ggmlcap.ErrInvalid, "the model has no text %q", C.GoString(key))
	}
	giveText(found, need(value, "value"))
	return
}

//export ggmlcap_model_data
func ggmlcap_model_data(model C.ggmlcap_model, tensor *C.const_char, data *C.const_data, size *C.size_t) (status C.ggmlcap_status) {
	defer guard(&status)
	need(data, "data")
	need(size, "size")
	bytes := must(modelOf(model).Data(text(tensor, "tensor")))
	givePointer(unsafe.Pointer(unsafe.SliceData(bytes)), unsafe.Pointer(data))
	*size = C.size_t(len(bytes))
	return
}

//export ggmlcap_model_close
func ggmlcap_model_close(model C.ggmlcap_model) (status C.ggmlcap_status) {
	defer guard(&status)
	closeHandle[*ggml.Model](model.id, "model")
	return
}

//export ggmlcap_weights_load
func ggmlcap_weights_load(
	device C.ggmlcap_device, model C.ggmlcap_model, tensor *C.const_char, firstRow, rows C.uint32_t, weights *C.ggmlcap_weights,
) (status C.ggmlcap_status) {
	defer guard(&status)
	need(weights, "weights")
	blocks := must(modelOf(model).Blocks(text(tensor, "tensor")))
	count := uint32(rows)
	if count == 0 {
		count = blocks.Rows - min(uint32(firstRow), blocks.Rows)
	}
	weights.id = register(must(deviceOf(device).Load(must(blocks.RowRange(uint32(firstRow), count)))), device.id)
	return
}

//export ggmlcap_weights_wrap
func ggmlcap_weights_wrap(
	device C.ggmlcap_device, shape C.ggmlcap_shape, data C.const_data, size C.size_t, weights *C.ggmlcap_weights,
) (status C.ggmlcap_status) {
	defer guard(&status)
	need(weights, "weights")
	stack := ggml.Stack{
		Type: ggml.Type(shape._type), Matrices: uint32(shape.matrices), Rows: uint32(shape.rows), Cols: uint32(shape.cols),
		Stride: uint64(shape.stride),
	}
	weights.id = register(must(deviceOf(device).Load(ggml.Blocks{Stack: stack, Data: slice((*byte)(data), size, "data")})), device.id)
	return
}

//export ggmlcap_weights_shape
func ggmlcap_weights_shape(weights C.ggmlcap_weights, shape *C.ggmlcap_shape) (status C.ggmlcap_status) {
	defer guard(&status)
	stack := lookup[*ggmlcap.Weights](weights.id, "weights").Stack()
	*need(shape, "shape") = C.ggmlcap_shape{
		_type: C.uint32_t(stack.Type), matrices: C.uint32_t(stack.Matrices), rows: C.uint32_t(stack.Rows), cols: C.uint32_t(stack.Cols),
		stride: C.uint64_t(stack.Stride),
	}
	return
}

//export ggmlcap_weights_cpu_fallback
func ggmlcap_weights_cpu_fallback(weights C.ggmlcap_weights, reason **C.char) (status C.ggmlcap_status) {
	defer guard(&status)
	giveText(lookup[*ggmlcap.Weights](weights.id, "weights").CPUFallback(), need(reason, "reason"))
	return
}

//export ggmlcap_weights_close
func ggmlcap_weights_close(weights C.ggmlcap_weights) (status C.ggmlcap_status) {
	defer guard(&status)
	closeHandle[*ggmlcap.Weights](weights.id, "weights")
	return
}
