package vector

import "slices"

// File is a machine's vector registers, and its ways to move values among them and the stack.
type File interface {
	Registers() int
	Move(to, from int)
	Spill(slot, register int)
	Restore(register, slot int)
}

// allocator gives out registers in one pass. When none is free it takes the one that is needed last.
type allocator struct {
	file   File
	holds  []*Value
	pinned []*Value
	// slots counts the stack slots that are taken, and frame the most that ever were.
	slots, frame int
}

// Emit writes out the program, and returns how many stack slots it used.
func (p *Program) Emit(file File) int {
	steps := p.live()
	for i, s := range steps {
		for _, input := range s.inputs {
			input.uses = append(input.uses, i)
		}
	}
	a := &allocator{file: file, holds: make([]*Value, file.Registers())}
	for _, s := range steps {
		if s.kind == loopStart || s.kind == loopEnd {
			a.crossLoopEdge(s.kind == loopStart)
			s.emit()
		} else {
			a.run(s)
		}
	}
	return a.frame
}

func (a *allocator) crossLoopEdge(entering bool) {
	a.pinned = nil
	for register, value := range a.holds {
		switch {
		case value == nil:
		case value.reload != nil || len(value.uses) == 0:
			a.holds[register] = nil
		case entering:
			a.pinned = append(a.pinned, value)
		}
	}
	if entering && a.slots > 0 {
		panic("a value that was spilled before a loop may be needed in it")
	}
	a.slots = 0
}

func (a *allocator) run(s step) {
	for _, input := range s.inputs {
		if slices.Contains(a.holds, input) {
			continue
		}
		a.place(input, s.inputs)
		if input.reload != nil {
			input.reload(input)
		} else {
			a.file.Restore(input.Register, input.slot-1)
		}
	}
	for _, input := range s.inputs {
		input.uses = input.uses[1:]
		if len(input.uses) == 0 && !slices.Contains(a.pinned, input) {
			a.holds[input.Register] = nil
		}
	}
	switch {
	case s.result == nil:
	case slices.Contains(s.inputs, s.result):
		s.result.slot = 0
	case s.kind == duplicate && a.holds[s.inputs[0].Register] == nil:
		s.result.Register = s.inputs[0].Register
		a.holds[s.result.Register] = s.result
	default:
		a.place(s.result, s.inputs)
	}
	if s.kind != duplicate {
		s.emit()
	} else if s.result.Register != s.inputs[0].Register {
		a.file.Move(s.result.Register, s.inputs[0].Register)
	}
}

func (a *allocator) place(value *Value, keep []*Value) {
	register := slices.Index(a.holds, nil)
	if register < 0 {
		register = a.evict(keep)
	}
	value.Register, a.holds[register] = register, value
}

func (a *allocator) evict(keep []*Value) int {
	var victim *Value
	for _, value := range a.holds {
		if !slices.Contains(keep, value) && !slices.Contains(a.pinned, value) && (victim == nil || value.uses[0] > victim.uses[0]) {
			victim = value
		}
	}
	if victim == nil {
		panic("a loop carries too many values")
	}
	if victim.reload == nil && victim.slot == 0 {
		a.slots++
		victim.slot, a.frame = a.slots, max(a.frame, a.slots)
		a.file.Spill(victim.slot-1, victim.Register)
	}
	return victim.Register
}
