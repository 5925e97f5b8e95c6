package metal

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/metalplan"
)

const (
	// The first command buffer after a wait is short, so that the GPU starts early. Each next one may be twice as
	// long, since it is encoded while the last one runs.
	firstBatch = 16
	maxBatch   = 256
	// maxInFlight stays below the 64 unfinished command buffers at which a queue blocks.
	maxInFlight = 32
)

// stream collects launches in Go, and encodes them a batch at a time. No encoder or autorelease pool outlives a
// call, so the caller's goroutine is free to change threads between calls.
type stream struct {
	device  *device
	queue   object
	encoder encoder
	// imported queues keep the residency sets that their owner gave them.
	imported bool

	pending   batch
	batchSize int
	// inFlight holds our command buffers, oldest first.
	inFlight []object
	// borrowed holds the caller's command buffers. While lending is set, launches go into the last.
	borrowed []object
	lending  bool
	// failure is the first thing to go wrong since the last Wait.
	failure error
}

func (d *device) NewStream() (backend.Stream, error) {
	s := d.newStream()
	err := d.within(func(m *messenger) error {
		if s.queue = m.get(d.id, selNewCommandQueue); s.queue == 0 {
			return fmt.Errorf("%w: Metal has no more command queues", backend.ErrDevice)
		}
		d.residency.attach(m, s.queue)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (d *device) newStream() *stream {
	return &stream{
		device: d, batchSize: firstBatch, inFlight: make([]object, 0, maxInFlight+1),
		encoder: encoder{messenger: messenger{frameworks: d.frameworks}, concurrent: d.concurrent},
	}
}

func (s *stream) Handle() uintptr { return uintptr(s.queue) }

func (s *stream) Send(launch backend.Prepared, spans []backend.Span) error {
	ready := launch.(*prepared)
	if len(s.pending.launches) >= s.batchSize || s.pending.work+ready.work > metalplan.MaxWork {
		s.encoder.enter()
		s.submit()
		s.encoder.leave()
		s.batchSize = min(2*s.batchSize, maxBatch)
	}
	s.pending.add(ready, spans)
	return nil
}

// submit encodes the pending launches, and reports whether it could. They stay pending while they would overtake
// a borrowed command buffer that is not yet committed.
func (s *stream) submit() bool {
	if len(s.pending.launches) == 0 {
		return true
	}
	m := &s.encoder.messenger
	s.device.residency.settle(m)
	if s.lending {
		if commands := s.borrowed[len(s.borrowed)-1]; !isCommitted(m, commands) {
			s.encode(commands)
			return true
		}
		s.fail(fmt.Errorf("%w: a borrowed command buffer was committed before the stream was flushed", backend.ErrDevice))
		s.pending.reset()
		return true
	}
	if !s.followBorrowed() {
		return false
	}
	commands := m.get(s.queue, selCommandBuffer)
	if commands == 0 {
		s.fail(fmt.Errorf("%w: Metal gave no command buffer", backend.ErrDevice))
		s.pending.reset()
		return true
	}
	s.encode(commands)
	m.send(commands, selCommit)
	s.inFlight = append(s.inFlight, m.retain(commands))
	if len(s.inFlight) > maxInFlight {
		s.inFlight = s.retire(s.inFlight, 1)
	}
	return true
}

func (s *stream) encode(commands object) {
	s.fail(s.encoder.encode(commands, &s.pending))
	s.pending.reset()
}

// retire waits for the first count command buffers of a list, notes their errors and returns the rest.
func (s *stream) retire(list []object, count int) []object {
	m := &s.encoder.messenger
	for _, commands := range list[:count] {
		m.send(commands, selWaitUntilCompleted)
		if m.send(commands, selStatus) != statusCompleted {
			kind := backend.ErrDevice
			if m.failure = m.get(commands, selError); m.send(m.failure, selCode) == errorOutOfMemory {
				kind = backend.ErrOutOfMemory
			}
			s.fail(m.lastError(kind, "a Metal command buffer failed"))
		}
		m.release(commands)
	}
	return slices.Delete(list, 0, count)
}

func (s *stream) fail(err error) {
	if s.failure == nil {
		s.failure = err
	}
}

func (s *stream) Flush() error {
	s.encoder.enter()
	defer s.encoder.leave()
	return s.flush()
}

func (s *stream) flush() error {
	submitted := s.submit()
	s.lending = false
	if !submitted {
		return backend.ErrUncommitted
	}
	return nil
}

func (s *stream) Wait() error {
	s.encoder.enter()
	defer s.encoder.leave()
	if s.flush() != nil || !s.borrowedAreCommitted() {
		return backend.ErrUncommitted
	}
	s.borrowed = s.retire(s.borrowed, len(s.borrowed))
	s.inFlight = s.retire(s.inFlight, len(s.inFlight))
	failure := s.failure
	s.failure, s.batchSize = nil, firstBatch
	return failure
}

func (s *stream) Observe(report func(routing.Dispatch)) {
	// What was sent so far belongs to the last observer.
	s.encoder.enter()
	defer s.encoder.leave()
	s.submit()
	s.encoder.observer = report
}

func (s *stream) Close() error {
	err := s.Wait()
	m := &s.encoder.messenger
	m.enter()
	defer m.leave()
	if errors.Is(err, backend.ErrUncommitted) {
		for _, commands := range s.borrowed {
			m.release(commands)
		}
		s.retire(s.inFlight, len(s.inFlight))
	}
	if !s.imported {
		s.device.residency.detach(m, s.queue)
	}
	m.release(s.queue)
	s.queue, s.borrowed, s.inFlight = 0, nil, nil
	return err
}
