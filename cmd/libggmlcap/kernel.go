package main

// #include "bridge.h"
import "C"

import (
	"cmp"
	"unsafe"

	"github.com/ggmlcap/ggmlcap"
)

// maxKernelBuffers is above what the engine lets a kernel take.
const maxKernelBuffers = 32

//export ggmlcap_kernel_compile
func ggmlcap_kernel_compile(device C.ggmlcap_device, given *C.const_kernel_spec, kernel *C.ggmlcap_kernel) (status C.ggmlcap_status) {
	defer guard(&status)
	need(given, "spec")
	need(kernel, "kernel")
	spec := ggmlcap.KernelSpec{Source: C.GoString(given.source), Name: C.GoString(given.name)}
	for axis := range spec.Grid {
		spec.Grid[axis], spec.Threads[axis] = uint32(given.grid[axis]), uint32(given.threads[axis])
	}
	spec.SharedBytes = uint32(given.shared_bytes)
	for _, access := range slice(given.buffers, given.buffer_count, "buffers") {
		spec.Buffers = append(spec.Buffers, ggmlcap.Access(access))
	}
	if given.argument_bytes > 0 {
		spec.Arguments = slice((*byte)(given.arguments), given.argument_bytes, "arguments")
	}
	if host, context := given.host, given.host_context; host != nil {
		spec.Host = func(buffers [][]byte) {
			var addresses [maxKernelBuffers]C.uintptr_t
			for i, buffer := range buffers {
				addresses[i] = C.uintptr_t(uintptr(unsafe.Pointer(unsafe.SliceData(buffer))))
			}
			C.bridge_host(host, &addresses[0], context)
		}
	}
	kernel.id = register(must(deviceOf(device).Compile(spec)), device.id)
	return
}

//export ggmlcap_launch
func ggmlcap_launch(stream C.ggmlcap_stream, kernel C.ggmlcap_kernel, given *C.const_buffer, count C.size_t) (status C.ggmlcap_status) {
	defer guard(&status)
	buffers := make([]ggmlcap.Buffer, 0, maxKernelBuffers)
	for _, buffer := range slice(given, count, "buffers") {
		buffers = append(buffers, bufferOf(buffer))
	}
	check(streamOf(stream).Launch(lookup[*ggmlcap.Kernel](kernel.id, "kernel"), buffers...))
	return
}

//export ggmlcap_kernel_close
func ggmlcap_kernel_close(kernel C.ggmlcap_kernel) (status C.ggmlcap_status) {
	defer guard(&status)
	lookup[*ggmlcap.Kernel](kernel.id, "kernel")
	forget(kernel.id)
	return
}

//export ggmlcap_record
func ggmlcap_record(
	stream C.ggmlcap_stream, queue C.ggmlcap_queue_function, context unsafe.Pointer, recording *C.ggmlcap_recording,
) (status C.ggmlcap_status) {
	defer guard(&status)
	need(recording, "recording")
	if queue == nil {
		fail(ggmlcap.ErrInvalid, "queue is NULL")
	}
	recording.id = register(must(streamOf(stream).Record(func() error {
		C.bridge_set_error(nil, 0)
		if status := C.bridge_queue(queue, stream, context); status != C.GGMLCAP_OK {
			return callerFailure{status, cmp.Or(C.GoString(C.ggmlcap_last_error()), "the queue function failed")}
		}
		return nil
	})), stream.id)
	return
}

//export ggmlcap_replay
func ggmlcap_replay(recording C.ggmlcap_recording) (status C.ggmlcap_status) {
	defer guard(&status)
	check(lookup[*ggmlcap.Recording](recording.id, "recording").Replay())
	return
}

//export ggmlcap_recording_close
func ggmlcap_recording_close(recording C.ggmlcap_recording) (status C.ggmlcap_status) {
	defer guard(&status)
	closeHandle[*ggmlcap.Recording](recording.id, "recording")
	return
}
