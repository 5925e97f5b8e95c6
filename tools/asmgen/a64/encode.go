// Package a64 encodes the arm64 vector instructions that the kernels use, most of which Go's assembler lacks.
package a64

import "fmt"

// Instruction is a machine word, and its text in Arm's syntax.
type Instruction struct {
	Word uint32
	Text string
}

// Form is an opcode with all its fields zero, and a format for its operands in order.
type Form struct {
	opcode uint32
	syntax string
}

type (
	// Three has three registers.
	Three Form
	// Two has two registers.
	Two Form
	// Shift has two registers and a count of bits.
	Shift Form
	// ByElement has three registers and a lane of the last.
	ByElement Form
)

func same(opcode uint32, name, arrangement string) Three {
	operand := "v%d." + arrangement
	return Three{opcode, name + " " + operand + ", " + operand + ", " + operand}
}

// The forms. Those without a suffix work on four 32-bit lanes, or on bits.
var (
	AND    = same(0x4E201C00, "and", "16b")
	ORR    = same(0x4EA01C00, "orr", "16b")
	EOR    = same(0x6E201C00, "eor", "16b")
	BIT    = same(0x6EA01C00, "bit", "16b")
	ADD    = same(0x4EA08400, "add", "4s")
	SUB    = same(0x6EA08400, "sub", "4s")
	SMAX   = same(0x4EA06400, "smax", "4s")
	ADDB   = same(0x4E208400, "add", "16b")
	SUBB   = same(0x6E208400, "sub", "16b")
	UQSUBB = same(0x6E202C00, "uqsub", "16b")
	UMINB  = same(0x6E206C00, "umin", "16b")
	ZIP1   = same(0x4E803800, "zip1", "4s")
	ZIP2   = same(0x4E807800, "zip2", "4s")
	ZIP1D  = same(0x4EC03800, "zip1", "2d")
	ZIP2D  = same(0x4EC07800, "zip2", "2d")
	FADD   = same(0x4E20D400, "fadd", "4s")
	FMUL   = same(0x6E20DC00, "fmul", "4s")
	FDIV   = same(0x6E20FC00, "fdiv", "4s")
	FMIN   = same(0x4EA0F400, "fmin", "4s")
	FMAX   = same(0x4E20F400, "fmax", "4s")
	FMLA   = same(0x4E20CC00, "fmla", "4s")
	TBL    = Three{0x4E000000, "tbl v%d.16b, { v%d.16b }, v%d.16b"}
	SDOT   = Three{0x4E809400, "sdot v%d.4s, v%d.16b, v%d.16b"}

	SCVTF  = Two{0x4E21D800, "scvtf v%d.4s, v%d.4s"}
	FCVTNS = Two{0x4E21A800, "fcvtns v%d.4s, v%d.4s"}
	XTN    = Two{0x0E612800, "xtn v%d.4h, v%d.4s"}
	UXTL   = Two{0x2F10A400, "ushll v%d.4s, v%d.4h, #0"}
	FCVTN  = Two{0x0E216800, "fcvtn v%d.4h, v%d.4s"}
	FCVTL  = Two{0x0E217800, "fcvtl v%d.4s, v%d.4h"}

	SHL  = Shift{0x4F205400, "shl v%d.4s, v%d.4s, #%d"}
	USHR = Shift{0x6F200400, "ushr v%d.4s, v%d.4s, #%d"}
	SSHR = Shift{0x4F200400, "sshr v%d.4s, v%d.4s, #%d"}

	SDOTElement = ByElement{0x4F80E000, "sdot v%d.4s, v%d.16b, v%d.4b[%d]"}
	FMLAElement = ByElement{0x4F801000, "fmla v%d.4s, v%d.4s, v%d.s[%d]"}
)

// field places a value of some width at a bit.
func field(value, width, bit int) uint32 {
	if value < 0 || value >= 1<<width {
		panic(fmt.Sprintf("%d does not fit %d bits", value, width))
	}
	return uint32(value) << bit
}

func registers(d, n, m int) uint32 { return field(d, 5, 0) | field(n, 5, 5) | field(m, 5, 16) }

// Encode returns the instruction that puts its result in register d.
func (f Three) Encode(d, n, m int) Instruction {
	return Instruction{f.opcode | registers(d, n, m), fmt.Sprintf(f.syntax, d, n, m)}
}

// Encode returns the instruction that puts its result in register d.
func (f Two) Encode(d, n int) Instruction {
	return Instruction{f.opcode | registers(d, n, 0), fmt.Sprintf(f.syntax, d, n)}
}

// Encode returns the instruction that shifts register n into register d.
func (f Shift) Encode(d, n, bits int) Instruction {
	amount := bits
	if f != SHL {
		amount = 32 - bits
	}
	return Instruction{f.opcode | registers(d, n, 0) | field(amount, 5, 16), fmt.Sprintf(f.syntax, d, n, bits)}
}

// Encode returns the instruction that uses one lane of register m for all lanes.
func (f ByElement) Encode(d, n, m, lane int) Instruction {
	word := f.opcode | registers(d, n, m) | field(lane%2, 1, 21) | field(lane/2, 1, 11)
	return Instruction{word, fmt.Sprintf(f.syntax, d, n, m, lane)}
}
