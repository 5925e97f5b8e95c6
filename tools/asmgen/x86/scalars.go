package x86

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/ggmlcap/ggmlcap/tools/asmgen/vector"
)

// Entry 0 is never handed out: a single step may use it as it likes.
var general = []reg.Register{
	reg.RAX, reg.RCX, reg.RDX, reg.RBX, reg.RSI, reg.RDI, reg.R8, reg.R9, reg.R10, reg.R11, reg.R12, reg.R13, reg.R14, reg.R15,
}

func memory(address vector.Address) operand.Mem {
	mem := operand.Mem{Base: general[address.Base], Disp: address.Offset}
	if address.Index != 0 {
		mem = mem.Idx(general[address.Index], uint8(address.Scale))
	}
	return mem
}

func (m *Machine) parameter(name string) operand.Mem {
	return operand.NewParamAddr(name, 8*slices.IndexFunc(m.parameters, func(p vector.Parameter) bool { return p.Name == name }))
}

// scalar hands out a general register, which set fills.
func (m *Machine) scalar(set func(reg.Register)) vector.Register {
	m.scalars++
	register := general[m.scalars]
	m.program.Effect(func() { set(register) })
	return vector.Register(m.scalars)
}

// Argument loads an argument.
func (m *Machine) Argument(name string) vector.Register {
	return m.scalar(func(r reg.Register) { m.avo.MOVQ(m.parameter(name), r) })
}

// Pointer adds an entry of a table to an argument.
func (m *Machine) Pointer(base, table string, index int) vector.Register {
	return m.scalar(func(r reg.Register) {
		m.avo.MOVQ(m.parameter(table), r)
		m.avo.MOVQ(operand.Mem{Base: r, Disp: 8 * index}, r)
		m.avo.ADDQ(m.parameter(base), r)
	})
}

// Rows keeps a pointer to every fourth row, and reaches the others by index.
func (m *Machine) Rows(first, stride vector.Register, count int) (vector.Rows, []vector.Register) {
	strides := func(base vector.Register, scale int) vector.Register {
		return m.scalar(func(r reg.Register) { m.avo.LEAQ(memory(vector.Address{Base: base, Index: stride, Scale: scale}), r) })
	}
	triple, bases := strides(stride, 2), []vector.Register{first}
	for len(bases) < count/4 {
		bases = append(bases, strides(bases[len(bases)-1], 4))
	}
	return func(lane, offset int) vector.Address {
		address := [4]vector.Address{{}, {Index: stride, Scale: 1}, {Index: stride, Scale: 2}, {Index: triple, Scale: 1}}[lane%4]
		address.Base, address.Offset = bases[lane/4], offset
		return address
	}, bases
}

// Divide splits a count.
func (m *Machine) Divide(count vector.Register, bits int) vector.Register {
	return m.scalar(func(r reg.Register) {
		m.avo.MOVQ(general[count], r)
		m.avo.SHRQ(operand.U8(bits), r)
		m.avo.ANDQ(operand.U8(1<<bits-1), general[count])
	})
}

// Advance adds a constant.
func (m *Machine) Advance(pointer vector.Register, bytes int) {
	m.program.Effect(func() { m.avo.ADDQ(operand.I32(bytes), general[pointer]) })
}

// AdvanceBy adds an argument.
func (m *Machine) AdvanceBy(pointer vector.Register, argument string) {
	m.program.Effect(func() { m.avo.ADDQ(m.parameter(argument), general[pointer]) })
}

// Prefetch asks for a line.
func (m *Machine) Prefetch(from vector.Address, soon bool) {
	prefetch := m.avo.PREFETCHT1
	if soon {
		prefetch = m.avo.PREFETCHT0
	}
	m.program.Effect(func() { prefetch(memory(from)) })
}

// Loop counts down.
func (m *Machine) Loop(count vector.Register, body func()) {
	m.loops++
	loop, done := fmt.Sprint("loop", m.loops), fmt.Sprint("done", m.loops)
	m.program.Repeat(func() {
		m.avo.TESTQ(general[count], general[count])
		m.avo.JZ(operand.LabelRef(done))
		m.avo.Label(loop)
	}, body, func() {
		m.avo.DECQ(general[count])
		m.avo.JNZ(operand.LabelRef(loop))
		m.avo.Label(done)
	})
}
