package cpu

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/cpu/internal/pool"
	"github.com/ggmlcap/ggmlcap/internal/backend"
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
}

// stream runs each launch as it is sent, on the sender's thread and the pool's.
type stream struct {
	job    *pool.Job
	report func(routing.Dispatch)
	launch *prepared
	memory operands
}

func (s *stream) Send(launch backend.Prepared, spans []backend.Span) error {
	s.launch = launch.(*prepared)
	for i, span := range spans {
		data := span.Memory.(hostMemory).bytes()
		s.memory[s.launch.bindings[i].Operand] = data[span.Offset:][:span.Bytes:span.Bytes]
	}
	columns, rows, workers := s.launch.geometry.Grid[0], s.launch.geometry.Grid[1], s.launch.geometry.Threads[0]
	if s.report != nil {
		geometry := routing.Geometry{Grid: [3]uint32{columns, rows, 1}, Threads: [3]uint32{workers, 1, 1}}
		s.report(routing.Dispatch{Kernel: s.launch.kernel, Geometry: geometry})
	}
	err := s.job.Run(s, int(columns)*int(rows), int(workers))
	s.memory = operands{}
	if err != nil {
		return fmt.Errorf("%w: %s stopped; was the model's file changed while open? %w", backend.ErrDevice, s.launch.kernel, err)
	}
	return nil
}

// Run is the pool's way into the current launch.
func (s *stream) Run(worker, index int) {
	columns := int(s.launch.geometry.Grid[0])
	s.launch.program(&s.memory, worker, index%columns, index/columns)
}

func (s *stream) Wait() error                           { return nil }
func (s *stream) Observe(report func(routing.Dispatch)) { s.report = report }
func (s *stream) Close() error                          { return nil }
