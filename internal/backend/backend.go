// Package backend is the seam between the engine and its executors. An executor sends the launches that
// it is given and holds no routing rule. The engine has checked every argument before it arrives here.
package backend

import (
	"errors"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Every error of an executor wraps one of these.
var (
	ErrUnavailable = errors.New("backend unavailable")
	ErrOutOfMemory = errors.New("out of device memory")
	ErrCompile     = errors.New("kernel did not compile")
	ErrDevice      = errors.New("device failure")
)

// Info identifies a device and the software that decides its output bits.
type Info struct {
	Name      string `json:"name"`
	Driver    string `json:"driver"`
	Compiler  string `json:"compiler"`
	Simulated bool   `json:"simulated"`
	// KernelHash is the SHA-256 of the kernel sources, in hex.
	KernelHash string `json:"kernel_hash"`
}

// Device is an open executor. It is safe for concurrent use, and is closed after all that it made.
type Device interface {
	Info() Info
	Target() routing.Target
	// Load makes weights resident. It may keep blocks.Data, which stays valid until the memory is closed.
	Load(blocks ggml.Blocks) (Memory, error)
	// Allocate returns size bytes, with arbitrary contents, aligned to 256.
	Allocate(size uint64) (Buffer, error)
	// Prepare compiles a launch's kernel, unless it is cached, and encodes its arguments.
	Prepare(launch *routing.Launch) (Prepared, error)
	NewStream() (Stream, error)
	Close() error
}

// Prober is a Device that finds its features by trial.
type Prober interface {
	// FailedProbes has a line for each feature that failed, with the cause.
	FailedProbes() []string
}

// Memory is a device allocation. No work that uses it is in flight when it is closed.
type Memory interface {
	// Bytes is the size that was asked of the driver, or that is shared with the file.
	Bytes() uint64
	Close() error
}

// Buffer is memory that the host can copy to and from. A copy is complete on return, and waits for no stream.
type Buffer interface {
	Memory
	Write(offset uint64, source []byte) error
	Read(offset uint64, destination []byte) error
}

// Span is the memory behind one binding.
type Span struct {
	Memory Memory
	Offset uint64
	// Bytes bounds what the launch may touch, from Offset on.
	Bytes uint64
}

// Prepared is a launch in the executor's own form. It is immutable, and lives as long as its device.
type Prepared any

// Stream runs launches as if one after another. One goroutine uses it at a time.
type Stream interface {
	// Send queues a launch, with one span for each of its bindings. It neither keeps spans nor allocates.
	Send(launch Prepared, spans []Span) error
	// Wait returns when all that was sent has finished.
	Wait() error
	// Observe has each later dispatch reported from the values given to the driver. Nil turns that off.
	Observe(report func(routing.Dispatch))
	Close() error
}

// Capturer is a Stream whose driver replays a list of launches faster than they can be sent again.
type Capturer interface {
	// Capture returns the launches that send sends, without running them.
	Capture(send func() error) (Graph, error)
	// Replay queues a graph.
	Replay(graph Graph) error
}

// Graph is a captured list of launches.
type Graph interface {
	Close() error
}
