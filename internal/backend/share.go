package backend

import (
	"errors"

	"github.com/ggmlcap/ggmlcap/routing"
)

// ErrUncommitted is a Wait for a caller's command buffer that the caller has not committed. Nothing has ended,
// and the Wait can be repeated.
var ErrUncommitted = errors.New("a borrowed command buffer is not committed")

// Native is a Device, Buffer or Stream that a caller can use through the platform's own API:
//
//	        Metal                 CUDA          CPU
//	Device  id<MTLDevice>         CUcontext     -
//	Buffer  id<MTLBuffer>         CUdeviceptr   its address
//	Stream  id<MTLCommandQueue>   CUstream      -
type Native interface {
	Handle() uintptr
}

// Importer is a Device that works on a caller's objects. Closing the result leaves the caller's object as it was.
type Importer interface {
	// ImportBuffer wraps the first size bytes behind a handle. It fails if it can tell that they are not this device's.
	ImportBuffer(handle uintptr, size uint64) (Buffer, error)
	ImportStream(handle uintptr) (Stream, error)
}

// Flusher is a Stream that holds launches back until Wait.
type Flusher interface {
	// Flush hands what was sent to the device without waiting. After Borrow it only ends the encoding.
	Flush() error
}

// Borrower is a Stream that can encode into a caller's command buffer.
type Borrower interface {
	Flusher
	// Borrow flushes, then encodes later launches into the command buffer until the next Flush or Wait.
	// It never commits it. Wait covers each borrowed command buffer, and reports its error.
	Borrow(commandBuffer uintptr) error
}

// Custom is one launch of a caller's own kernel. Its parameters are its buffers, then Arguments if there are any.
type Custom struct {
	// Source is MSL or CUDA C++, and Name its kernel. The CPU calls Host instead, once, with each span's bytes.
	Source, Name string
	Host         func(buffers [][]byte)
	routing.Geometry
	// Writes has an element for each buffer.
	Writes []bool
	// Barrier says that the kernel may touch anything, so no other launch may overlap it.
	Barrier   bool
	Arguments []byte
}

// Compiler is a Device that runs a caller's kernels.
type Compiler interface {
	// PrepareCustom is Prepare, for Send and Capture alike. Each source text is compiled once. The kernel starts
	// after the launches that it depends on have ended, and does nothing itself to see to that.
	PrepareCustom(custom *Custom) (Prepared, error)
}
