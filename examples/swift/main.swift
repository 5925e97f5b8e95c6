// Decodes a row of a model's embedding table into an MTLBuffer of this program, inside its own command buffer.
//
//   swiftc main.swift -I "$PREFIX/include/ggmlcap" -L "$PREFIX/lib" -Xlinker -rpath -Xlinker "$PREFIX/lib" -o gather
//   ./gather MODEL.gguf
import CGgmlcap
import Foundation
import Metal

func check(_ status: ggmlcap_status) {
    if status != GGMLCAP_OK {
        fatalError(String(cString: ggmlcap_last_error()))
    }
}

func native(_ object: AnyObject) -> UInt {
    UInt(bitPattern: Unmanaged.passUnretained(object).toOpaque())
}

guard CommandLine.arguments.count == 2 else { fatalError("usage: gather MODEL.gguf") }
guard let gpu = MTLCopyAllDevices().first, let queue = gpu.makeCommandQueue() else { fatalError("no Metal device") }

var device = ggmlcap_device()
"metal".withCString { backend in
    var config = ggmlcap_config()
    config.backend = backend
    config.shared = native(gpu)
    check(ggmlcap_device_open(&config, &device))
}

var model = ggmlcap_model()
var shape = ggmlcap_shape()
var op = ggmlcap_gather_op()
check(ggmlcap_model_open(CommandLine.arguments[1], &model))
check(ggmlcap_weights_load(device, model, "token_embd.weight", 0, 0, &op.table))
check(ggmlcap_weights_shape(op.table, &shape))

let token: [UInt32] = [42]
let rowBytes = Int(shape.cols) * MemoryLayout<Float>.size
guard let row = gpu.makeBuffer(length: rowBytes, options: .storageModeShared) else { fatalError("out of memory") }
op.tokens = 1
check(ggmlcap_buffer_import(device, native(row), UInt64(rowBytes), &op.y))
check(ggmlcap_buffer_allocate(device, 4, &op.ids))
check(ggmlcap_buffer_write(op.ids, token, 4))

var stream = ggmlcap_stream()
guard let commands = queue.makeCommandBuffer() else { fatalError("no command buffer") }
check(ggmlcap_stream_import(device, native(queue), &stream))
check(ggmlcap_stream_borrow(stream, native(commands)))
check(ggmlcap_gather(stream, &op))
check(ggmlcap_stream_flush(stream))
commands.commit()
check(ggmlcap_stream_wait(stream))

let values = row.contents().bindMemory(to: Float.self, capacity: Int(shape.cols))
print("token 42 starts with", values[0], values[1], values[2])
check(ggmlcap_device_close(device))
check(ggmlcap_model_close(model))
