package ggmlcap

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/experts"
	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing"
)

// maxPrograms bounds a stream's cache, which prompts of ever new lengths would otherwise grow for good.
const maxPrograms = 4096

// program is an executable plan whose kernels are compiled.
type program struct {
	capability.Program
	prepared []backend.Prepared
	// bound lists the buffers that the launches bind, each once.
	bound       []routing.Operand
	weightCount int
	// takesScratch says that the caller may give ExpertCounts and ExpertRows, whether or not the route uses them.
	takesScratch bool
	// takesEmpty marks the tensors that the request describes. They may be given a buffer even if they have no values.
	takesEmpty [routing.OperandCount]bool
	onCPU      bool
}

// Run queues any request of the oracle. If Device.Plan refuses the request, Run fails with the same
// *routing.Refusal. A request that the stream has seen before is neither planned nor compiled again.
func (s *Stream) Run(request capability.Request, operands *Operands) error {
	if operands == nil {
		operands = &Operands{}
	}
	return s.run(&request, operands, 1)
}

// run queues a request in which requestTokens tokens stand for one of the caller's.
func (s *Stream) run(request *capability.Request, operands *Operands, requestTokens uint32) error {
	if err := s.lock(); err != nil {
		return err
	}
	defer s.mu.Unlock()
	program, err := s.program(request)
	if err == nil {
		err = operands.check(program, s.device)
	}
	if err == nil {
		err = s.queue(request, program, operands, requestTokens)
	}
	return inOp(request.Invocation.Entrypoint, err)
}

func inOp(entrypoint capability.Entrypoint, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", entrypoint, err)
	}
	return nil
}

// queue takes operands that have been checked.
func (s *Stream) queue(request *capability.Request, program *program, operands *Operands, requestTokens uint32) error {
	if program.onCPU {
		return s.runOnCPU(*request, program, operands, requestTokens)
	}
	isGather := request.Invocation.Entrypoint == capability.EmbeddingGather
	return s.dispatch(program, operands, experts.IDUse{Gather: isGather, RequestTokens: requestTokens})
}

func (s *Stream) program(request *capability.Request) (*program, error) {
	if cached, ok := s.programs[*request]; ok {
		return cached, nil
	}
	compiled, err := s.device.compile(*request)
	if err != nil {
		return nil, err
	}
	if len(s.programs) == maxPrograms {
		clear(s.programs)
	}
	s.programs[*request] = compiled
	return compiled, nil
}

func (d *Device) compile(request capability.Request) (*program, error) {
	plan := d.Plan(request)
	if !plan.Executable {
		return nil, plan.Err()
	}
	entrypoint := request.Invocation.Entrypoint
	compiled := &program{
		Program:      plan.Device.Program,
		weightCount:  int(plan.WeightBufferCount),
		takesScratch: entrypoint == capability.ExpertPooled || entrypoint == capability.ExpertPooledPair,
		onCPU:        plan.Device.CPUFallback != "",
	}
	for operand := range routing.OperandCount {
		compiled.takesEmpty[operand] = !plan.Operand(operand).Shape.IsZero()
	}
	if compiled.onCPU {
		return compiled, nil
	}
	seen := [routing.OperandCount]bool{routing.W: true, routing.W2: true}
	for i := range compiled.Launches {
		launch := &compiled.Launches[i]
		prepared, err := d.executor.Prepare(launch)
		if err != nil {
			return nil, err
		}
		compiled.prepared = append(compiled.prepared, prepared)
		for _, binding := range launch.Bindings {
			if !seen[binding.Operand] {
				seen[binding.Operand], compiled.bound = true, append(compiled.bound, binding.Operand)
			}
		}
	}
	compiled.Operands[routing.Faults] = routing.FaultBytes
	return compiled, nil
}

func (s *Stream) dispatch(program *program, operands *Operands, use experts.IDUse) (err error) {
	var spans [routing.OperandCount]backend.Span
	for _, operand := range program.bound {
		buffer, size := operands.Buffers[operand], program.Operands[operand]
		switch {
		case operand == routing.Faults:
			buffer, err = s.faultsFor(use)
		case buffer.allocation == nil:
			buffer, err = s.lend(operand, size)
		}
		if err == nil {
			err = s.hold(buffer.allocation)
		}
		if err != nil {
			return err
		}
		spans[operand] = backend.Span{Memory: buffer.allocation.parts[0], Offset: buffer.offset, Bytes: size}
	}
	weights := operands.weights()
	for _, tensor := range weights[:program.weightCount] {
		if err := s.hold(tensor.allocation); err != nil {
			return err
		}
	}

	for i := range program.Launches {
		launch := &program.Launches[i]
		for operand, tensor := range weights[:program.weightCount] {
			part := tensor.allocation.parts[launch.Part]
			spans[operand] = backend.Span{Memory: part, Bytes: part.Bytes()}
		}
		s.spans = s.spans[:0]
		for _, binding := range launch.Bindings {
			span := spans[binding.Operand]
			s.spans = append(s.spans, backend.Span{Memory: span.Memory, Offset: span.Offset + binding.Offset, Bytes: span.Bytes - binding.Offset})
		}
		if err := s.send(program.prepared[i], s.spans); err != nil {
			return err
		}
	}
	return nil
}

// lend returns the stream's own buffer for an operand, grown to size if need be.
// Work in flight and recordings keep the one that it replaces.
func (s *Stream) lend(operand routing.Operand, size uint64) (_ Buffer, err error) {
	lent := &s.lent[operand]
	if outgrown := lent.allocation; outgrown != nil {
		if lent.size >= size {
			return *lent, nil
		}
		*lent = Buffer{}
		if err := outgrown.close(); err != nil {
			return Buffer{}, err
		}
	}
	purpose := forScratch
	if operand == routing.Workspace {
		purpose = forWorkspace
	}
	*lent, err = s.device.allocate(purpose, size)
	return *lent, err
}
