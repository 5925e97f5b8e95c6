package main

// #include "bridge.h"
import "C"

import (
	"context"
	"encoding/json/v2"
	"strings"
	"unsafe"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/routing"
)

func targetOf(nameOrPath *C.char) *routing.Target {
	if nameOrPath == nil {
		return nil
	}
	return must(capability.LoadTarget(C.GoString(nameOrPath)))
}

//export ggmlcap_query
func ggmlcap_query(requests, target *C.const_char, answers **C.char) (status C.ggmlcap_status) {
	defer guard(&status)
	var output strings.Builder
	check(capability.Query(strings.NewReader(text(requests, "requests")), &output, targetOf(target)))
	giveText(output.String(), need(answers, "answers"))
	return
}

func configOf(given *C.ggmlcap_config) ggmlcap.Config {
	if given == nil {
		return ggmlcap.Config{}
	}
	policy := routing.DefaultPolicy()
	if given.routing != nil {
		check(json.Unmarshal([]byte(C.GoString(given.routing)), &policy, json.RejectUnknownMembers(true)))
	}
	return ggmlcap.Config{
		Backend: routing.Backend(C.GoString(given.backend)), Target: targetOf(given.target), Policy: &policy,
		Shared: uintptr(given.shared), Threads: int(given.threads),
		MetalLibrary: C.GoString(given.metal_library), MetalConcurrent: bool(given.metal_concurrent),
		Exact: bool(given.exact), BatchInvariant: bool(given.batch_invariant),
	}
}

//export ggmlcap_device_open
func ggmlcap_device_open(config *C.const_config, device *C.ggmlcap_device) (status C.ggmlcap_status) {
	defer guard(&status)
	need(device, "device")
	device.id = register(must(ggmlcap.Open(configOf(config))), 0)
	return
}

//export ggmlcap_device_describe
func ggmlcap_device_describe(handle C.ggmlcap_device, output **C.char) (status C.ggmlcap_status) {
	defer guard(&status)
	device := deviceOf(handle)
	giveJSON(map[string]any{"choice": device.Choice(), "info": device.Info(), "target": device.Target(), "usage": device.Usage()}, output)
	return
}

//export ggmlcap_device_plan
func ggmlcap_device_plan(device C.ggmlcap_device, request C.ggmlcap_request, output **C.char) (status C.ggmlcap_status) {
	defer guard(&status)
	giveJSON(deviceOf(device).Plan(*requestOf(request)), output)
	return
}

//export ggmlcap_device_prepare
func ggmlcap_device_prepare(device C.ggmlcap_device, given *C.const_request, count C.size_t) (status C.ggmlcap_status) {
	defer guard(&status)
	var requests []capability.Request
	for _, handle := range slice(given, count, "requests") {
		requests = append(requests, *requestOf(handle))
	}
	check(deviceOf(device).Prepare(requests...))
	return
}

//export ggmlcap_device_native
func ggmlcap_device_native(device C.ggmlcap_device, native *C.uintptr_t) (status C.ggmlcap_status) {
	defer guard(&status)
	*need(native, "native") = C.uintptr_t(deviceOf(device).Handle())
	return
}

//export ggmlcap_device_close
func ggmlcap_device_close(device C.ggmlcap_device) (status C.ggmlcap_status) {
	defer guard(&status)
	closeHandle[*ggmlcap.Device](device.id, "device")
	return
}

func registerBuffer(buffer ggmlcap.Buffer, device C.ggmlcap_device) C.ggmlcap_buffer {
	return C.ggmlcap_buffer{id: register(buffer, device.id), size: C.uint64_t(buffer.Size())}
}

//export ggmlcap_buffer_allocate
func ggmlcap_buffer_allocate(device C.ggmlcap_device, size C.uint64_t, buffer *C.ggmlcap_buffer) (status C.ggmlcap_status) {
	defer guard(&status)
	need(buffer, "buffer")
	*buffer = registerBuffer(must(deviceOf(device).Allocate(uint64(size))), device)
	return
}

//export ggmlcap_buffer_import
func ggmlcap_buffer_import(device C.ggmlcap_device, native C.uintptr_t, size C.uint64_t, buffer *C.ggmlcap_buffer) (status C.ggmlcap_status) {
	defer guard(&status)
	need(buffer, "buffer")
	*buffer = registerBuffer(must(deviceOf(device).ImportBuffer(uintptr(native), uint64(size))), device)
	return
}

//export ggmlcap_buffer_native
func ggmlcap_buffer_native(buffer C.ggmlcap_buffer, native *C.uintptr_t) (status C.ggmlcap_status) {
	defer guard(&status)
	handle, _ := lookup[ggmlcap.Buffer](buffer.id, "buffer").Handle()
	*need(native, "native") = C.uintptr_t(handle)
	return
}

//export ggmlcap_buffer_write
func ggmlcap_buffer_write(buffer C.ggmlcap_buffer, data C.const_data, size C.size_t) (status C.ggmlcap_status) {
	defer guard(&status)
	check(ggmlcap.Write(bufferOf(buffer), slice((*byte)(data), size, "data")))
	return
}

//export ggmlcap_buffer_read
func ggmlcap_buffer_read(buffer C.ggmlcap_buffer, data unsafe.Pointer, size C.size_t) (status C.ggmlcap_status) {
	defer guard(&status)
	check(ggmlcap.Read(bufferOf(buffer), slice((*byte)(data), size, "data")))
	return
}

//export ggmlcap_buffer_close
func ggmlcap_buffer_close(buffer C.ggmlcap_buffer) (status C.ggmlcap_status) {
	defer guard(&status)
	closeHandle[ggmlcap.Buffer](buffer.id, "buffer")
	return
}

//export ggmlcap_stream_create
func ggmlcap_stream_create(device C.ggmlcap_device, stream *C.ggmlcap_stream) (status C.ggmlcap_status) {
	defer guard(&status)
	need(stream, "stream")
	stream.id = register(must(deviceOf(device).NewStream()), device.id)
	return
}

//export ggmlcap_stream_import
func ggmlcap_stream_import(device C.ggmlcap_device, native C.uintptr_t, stream *C.ggmlcap_stream) (status C.ggmlcap_status) {
	defer guard(&status)
	need(stream, "stream")
	stream.id = register(must(deviceOf(device).ImportStream(uintptr(native))), device.id)
	return
}

//export ggmlcap_stream_native
func ggmlcap_stream_native(stream C.ggmlcap_stream, native *C.uintptr_t) (status C.ggmlcap_status) {
	defer guard(&status)
	*need(native, "native") = C.uintptr_t(streamOf(stream).Handle())
	return
}

//export ggmlcap_stream_borrow
func ggmlcap_stream_borrow(stream C.ggmlcap_stream, commandBuffer C.uintptr_t) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).Borrow(uintptr(commandBuffer)))
	return
}

//export ggmlcap_stream_flush
func ggmlcap_stream_flush(stream C.ggmlcap_stream) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).Flush())
	return
}

//export ggmlcap_stream_wait
func ggmlcap_stream_wait(stream C.ggmlcap_stream) (status C.ggmlcap_status) {
	defer guard(&status)
	check(streamOf(stream).Wait(context.Background()))
	return
}

//export ggmlcap_stream_close
func ggmlcap_stream_close(stream C.ggmlcap_stream) (status C.ggmlcap_status) {
	defer guard(&status)
	closeHandle[*ggmlcap.Stream](stream.id, "stream")
	return
}
