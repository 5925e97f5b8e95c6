package ggmlcap

import (
	"context"
	"errors"
	"sync"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

// fallback is the CPU behind a GPU. It is opened when first needed.
type fallback struct {
	config Config

	mu     sync.Mutex
	device *Device
	closed bool
}

func (f *fallback) open() (_ *Device, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, closed("device")
	}
	if f.device == nil {
		f.device, err = Open(f.config)
	}
	return f.device, err
}

func (f *fallback) opened() *Device {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.device
}

func (f *fallback) close() error {
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	if f.device == nil {
		return nil
	}
	return f.device.Close()
}

func (d *Device) loadOnCPU(blocks ggml.Blocks, reason string) (*Weights, error) {
	cpu, err := d.fallback.open()
	if err != nil {
		return nil, err
	}
	weights, err := cpu.Load(blocks)
	if err != nil {
		return nil, err
	}
	weights.device, weights.cpuFallback = d, reason
	return weights, nil
}

// onCPU returns fallen-back weights as the CPU's own.
func (w *Weights) onCPU() *Weights {
	if w == nil {
		return nil
	}
	return &Weights{device: w.allocation.device, stack: w.stack, allocation: w.allocation}
}

// runOnCPU waits for the op's inputs, and copies them to the CPU and its outputs back.
func (s *Stream) runOnCPU(request capability.Request, program *program, operands *Operands, requestTokens uint32) (err error) {
	if s.recorder != nil || s.imported || s.borrowing {
		return routing.Refuse(routing.UnsupportedLayout,
			"these weights run on the CPU, which a recording or a caller's stream cannot wait for: %s", operands.W.cpuFallback)
	}
	s.drain()

	cpu := operands.W.allocation.device
	stream, err := cpu.NewStream()
	if err != nil {
		return err
	}
	copies := Operands{W: operands.W.onCPU(), W2: operands.W2.onCPU()}
	defer func() {
		err = errors.Join(err, stream.Close())
		for _, buffer := range copies.Buffers {
			if buffer.allocation != nil {
				err = errors.Join(err, buffer.Close())
			}
		}
	}()
	for operand, size := range program.Operands[:routing.ExpertCounts] {
		if size == 0 {
			continue
		}
		if copies.Buffers[operand], err = cpu.Allocate(size); err != nil {
			return err
		}
		if err := copyBuffer(copies.Buffers[operand], operands.Buffers[operand], size); err != nil {
			return err
		}
	}

	request.Options.Exact = true
	if err := errors.Join(stream.Observe(s.observer), stream.run(&request, &copies, requestTokens)); err != nil {
		return err
	}
	// As on the device, a bad id spoils only its own token, and is reported by the next wait.
	s.deferred = errors.Join(s.deferred, stream.Wait(context.Background()))
	for operand, size := range program.Operands[:routing.ExpertCounts] {
		if size > 0 && routing.Operand(operand).IsWritten() {
			if err := copyBuffer(operands.Buffers[operand], copies.Buffers[operand], size); err != nil {
				return err
			}
		}
	}
	return nil
}

func copyBuffer(destination, source Buffer, size uint64) error {
	host := make([]byte, size)
	if err := source.copyNow(backend.Buffer.Read, host); err != nil {
		return err
	}
	return destination.copyNow(backend.Buffer.Write, host)
}
