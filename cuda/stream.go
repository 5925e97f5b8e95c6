package cuda

import (
	"cmp"
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

const (
	maxParameters     = 32
	maxParameterBytes = 4096
)

type stream struct {
	caller
	device   *device
	own      uintptr
	handle   uintptr // where launches go: own, but for during a capture
	borrowed bool
	report   func(routing.Dispatch)

	// What cuLaunchKernelEx reads, kept here so that a launch allocates nothing.
	config     launchConfig
	overlap    launchAttribute
	parameters [maxParameterBytes]byte
	pointers   [maxParameters]*byte
	operation  operation
}

func (d *device) NewStream() (backend.Stream, error) {
	s, err := d.newStream()
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (d *device) newStream() (*stream, error) {
	var handle uintptr
	if err := d.do("creating a stream", func() status { return d.CreateStream(&handle, streamNonBlocking) }); err != nil {
		return nil, err
	}
	return d.streamOn(handle), nil
}

func (d *device) streamOn(handle uintptr) *stream {
	s := &stream{driver: d.driver, context: d.context, device: d, own: handle, handle: handle}
	s.overlap = launchAttribute{id: launchProgrammaticDependent, value: [8]uint64{1}}
	s.config = launchConfig{attributes: &s.overlap}
	for i := range s.pointers {
		s.pointers[i] = &s.parameters[i*addressBytes]
	}
	return s
}

func (s *stream) Send(launch backend.Prepared, spans []backend.Span) error {
	for _, span := range spans {
		if err := span.Memory.(*memory).awaitArrival(); err != nil {
			return err
		}
	}
	if plan, ok := launch.(*libraryPlan); ok {
		return s.sendLibraryCall(plan, spans)
	}
	return s.launch(launch.(*prepared), spans)
}

func (s *stream) launch(p *prepared, spans []backend.Span) error {
	for i, span := range spans {
		binary.LittleEndian.PutUint64(s.parameters[i*addressBytes:], uint64(span.Memory.(*memory).address)+span.Offset)
	}
	copy(s.parameters[len(spans)*addressBytes:], p.arguments)
	s.config.stream, s.config.attributeCount = s.handle, 0
	if p.own && s.device.major >= hopper {
		s.config.attributeCount = 1 // it may start before the last kernel has ended
	}
	s.config.grid, s.config.block, s.config.sharedBytes = p.geometry.Grid, p.geometry.Threads, p.geometry.SharedBytes
	err := s.callInContext(p.kernel.name, s.Launch, uintptr(unsafe.Pointer(&s.config)), p.kernel.function, uintptr(unsafe.Pointer(&s.pointers)), 0)
	if err == nil && s.report != nil {
		s.report(routing.Dispatch{
			Kernel: p.kernel.name, Grid: s.config.grid, Threads: s.config.block, SharedBytes: s.config.sharedBytes,
		})
	}
	return err
}

func (s *stream) Wait() error {
	return s.callInContext("running the stream", s.AwaitStream, s.handle)
}

func (s *stream) Observe(report func(routing.Dispatch)) { s.report = report }

func (s *stream) Close() error {
	if s.borrowed {
		return nil
	}
	return s.device.do("destroying a stream", func() status { return s.DestroyStream(s.handle) })
}

// graph is an instantiated CUDA graph.
type graph struct {
	device     *device
	executable uintptr
}

// Capture lends the stream another handle meanwhile. A caller's may be the default stream, which cannot be
// captured, or may get work from the caller's other threads, which would end up in the graph.
func (s *stream) Capture(send func() error) (backend.Graph, error) {
	spare, err := s.device.newStream()
	if err != nil {
		return nil, err
	}
	s.handle = spare.handle
	g, err := s.capture(send)
	s.handle = s.own
	return g, errors.Join(err, spare.Close())
}

func (s *stream) capture(send func() error) (backend.Graph, error) {
	if err := s.device.do("starting a capture", func() status { return s.BeginCapture(s.handle, captureRelaxed) }); err != nil {
		return nil, err
	}
	sendErr := send()
	g := &graph{device: s.device}
	err := s.device.do("building a graph", func() status {
		var captured uintptr
		if code := s.EndCapture(s.handle, &captured); code != 0 {
			return code
		}
		defer s.DestroyGraph(captured)
		if sendErr != nil {
			return 0
		}
		return s.InstantiateGraph(&g.executable, captured, 0)
	})
	if err = cmp.Or(sendErr, err); err != nil {
		return nil, err
	}
	return g, nil
}

func (s *stream) Replay(captured backend.Graph) error {
	return s.callInContext("launching a graph", s.LaunchGraph, captured.(*graph).executable, s.handle)
}

func (g *graph) Close() error {
	return g.device.do("destroying a graph", func() status { return g.device.DestroyReplay(g.executable) })
}
