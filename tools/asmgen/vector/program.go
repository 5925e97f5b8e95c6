// Package vector describes kernels once, for every instruction set. A kernel works on vectors of 32-bit lanes
// without knowing how many lanes there are; a Machine supplies the instructions, and Program the registers.
package vector

import "slices"

// Value is the contents of a vector register.
type Value struct {
	// Register is where the value lies while a step that names it is emitted.
	Register int

	// reload, if not nil, makes the value again, so that it never needs a stack slot.
	reload func(*Value)
	uses   []int // the steps still to read it
	slot   int   // 1 + its stack slot, or 0 if the stack does not hold it
}

type stepKind uint8

const (
	compute stepKind = iota
	duplicate
	effect
	loopStart
	loopEnd
)

type step struct {
	kind   stepKind
	result *Value
	inputs []*Value
	emit   func()
}

// Program is the steps of one function, before they have registers.
type Program struct {
	steps []step
	known map[any]*Value
}

// Compute adds a step that makes a new value. Its register may be that of an input.
func (p *Program) Compute(emit func(result *Value), inputs ...*Value) *Value {
	result := &Value{}
	p.steps = append(p.steps, step{compute, result, inputs, func() { emit(result) }})
	return result
}

// Update adds a step that changes target in place.
func (p *Program) Update(target *Value, emit func(), inputs ...*Value) {
	p.steps = append(p.steps, step{compute, target, append(slices.Clip(inputs), target), emit})
}

// Copy returns a value that may be updated. It costs nothing if the source is not used again.
func (p *Program) Copy(source *Value) *Value {
	result := &Value{}
	p.steps = append(p.steps, step{kind: duplicate, result: result, inputs: []*Value{source}})
	return result
}

// Effect adds a step that is kept even though no value depends on it.
func (p *Program) Effect(emit func(), inputs ...*Value) {
	p.steps = append(p.steps, step{kind: effect, inputs: inputs, emit: emit})
}

// Reloadable returns a value that is loaded whenever a step needs it and no register holds it.
func Reloadable(load func(*Value)) *Value { return &Value{reload: load} }

// Once returns the value that was made for key since the last Forget, or else makes it.
func (p *Program) Once(key any, build func() *Value) *Value {
	if p.known[key] == nil {
		value := build()
		if p.known == nil {
			p.known = map[any]*Value{}
		}
		p.known[key] = value
	}
	return p.known[key]
}

// Forget is called when a pointer moves, after which the same address names other memory.
func (p *Program) Forget() { p.known = nil }

// Repeat brackets a loop's body. Loops do not nest, values made before one stay in registers through it,
// and values made in one end with it.
func (p *Program) Repeat(start, body, end func()) {
	p.Forget()
	p.steps = append(p.steps, step{kind: loopStart, emit: start})
	body()
	p.steps = append(p.steps, step{kind: loopEnd, emit: end})
	p.Forget()
}

// live returns the steps that some effect depends on.
func (p *Program) live() []step {
	var steps []step
	needed := map[*Value]bool{}
	for _, s := range slices.Backward(p.steps) {
		if s.result == nil || needed[s.result] {
			steps = append(steps, s)
			for _, input := range s.inputs {
				needed[input] = true
			}
		}
	}
	slices.Reverse(steps)
	return steps
}
