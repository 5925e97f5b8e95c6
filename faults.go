package ggmlcap

import (
	"errors"

	"github.com/ggmlcap/ggmlcap/experts"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

// faultBuffer is where kernels report bad ids. Ops that use ids in one way share one, so that a report can be
// read without knowing which op made it.
type faultBuffer struct {
	use    experts.IDUse
	buffer Buffer
	host   [routing.FaultBytes]byte
}

func (s *Stream) faultsFor(use experts.IDUse) (Buffer, error) {
	for _, faults := range s.faults {
		if faults.use == use {
			return faults.buffer, nil
		}
	}
	buffer, err := s.device.allocate(forFaults, routing.FaultBytes)
	if err != nil {
		return Buffer{}, err
	}
	faults := &faultBuffer{use: use, buffer: buffer}
	if err := faults.reset(); err != nil {
		return Buffer{}, errors.Join(err, buffer.allocation.close())
	}
	s.faults = append(s.faults, faults)
	return buffer, nil
}

func (f *faultBuffer) reset() error {
	clear(f.host[:])
	return f.buffer.copyNow(backend.Buffer.Write, f.host[:])
}

func (s *Stream) collectFaults() (err error) {
	for _, faults := range s.faults {
		if _, used := s.inFlight[faults.buffer.allocation]; !used {
			continue
		}
		if readErr := faults.buffer.copyNow(backend.Buffer.Read, faults.host[:]); readErr != nil {
			return errors.Join(err, readErr)
		}
		if found := faults.use.Check(&faults.host); found != nil {
			err = errors.Join(err, found, faults.reset())
		}
	}
	return err
}
