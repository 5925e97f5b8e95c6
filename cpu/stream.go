package cpu

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/internal/pool"
	"github.com/ggmlcap/ggmlcap/routing"
)

// operands holds the memory that a launch binds.
type operands [routing.OperandCount][]byte

// program does the task at one place in a launch's grid.
type program func(memory *operands, worker, column, row int)

type prepared struct {
	program program
	// kernel is spelled from the code that program was given, not copied from the plan.
	kernel   string
	geometry routing.Geometry
	bindings []routing.Binding
	// host, if not nil, is a caller's function that runs in place of program.
	host func(buffers [][]byte)
}

// stream runs each launch as it is sent, on the sender's thread and the pool's.
type stream struct {
	job    *pool.Job
	report func(routing.Dispatch)
	launch *prepared
	memory operands
	// buffers is the bytes of the current launch's spans.
	buffers [][]byte
}

func (s *stream) Send(launch backend.Prepared, spans []backend.Span) error {
	s.launch, s.buffers = launch.(*prepared), s.buffers[:0]
	for _, span := range spans {
		s.buffers = append(s.buffers, span.Memory.(hostMemory).bytes()[span.Offset:][:span.Bytes:span.Bytes])
	}
	defer clear(s.buffers)
	for i, binding := range s.launch.bindings {
		s.memory[binding.Operand] = s.buffers[i]
	}
	columns, rows, workers := s.launch.geometry.Grid[0], s.launch.geometry.Grid[1], s.launch.geometry.Threads[0]
	if s.report != nil {
		geometry := routing.Geometry{Grid: [3]uint32{columns, rows, 1}, Threads: [3]uint32{workers, 1, 1}}
		s.report(routing.Dispatch{Kernel: s.launch.kernel, Geometry: geometry})
	}
	err := s.job.Run(s, int(columns)*int(rows), int(workers))
	s.memory = operands{}
	if err != nil {
		return fmt.Errorf("%w: %s stopped: %w", backend.ErrDevice, s.launch.kernel, err)
	}
	return nil
}

// Run is the pool's way into the current launch.
func (s *stream) Run(worker, index int) {
	if s.launch.host != nil {
		s.launch.host(s.buffers)
		return
	}
	columns := int(s.launch.geometry.Grid[0])
	s.launch.program(&s.memory, worker, index%columns, index/columns)
}

func (s *stream) Wait() error                           { return nil }
func (s *stream) Observe(report func(routing.Dispatch)) { s.report = report }
func (s *stream) Close() error                          { return nil }
