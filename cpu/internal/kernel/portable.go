package kernel

import (
	"math"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
)

// The portable set has one lane, so a panel is one decoded row. Scalar code gains nothing from 8-bit
// activations, so it has only the F32 microkernel.
var portable = &Set{
	Instructions:    cpuplan.Generic,
	Lanes:           1,
	TileRows:        len(portableTile{}),
	FloatPanelBytes: 4 * cpuplan.FloatDepth,
	Floats:          []Microkernel{multiplyPortable},
	SwiGLU:          swiGLUPortable,
	Formats:         portableFormats(),
	Rows:            PortableRows,
}

type portableTile [4][cpuplan.FloatDepth]float32

func portableFormats() map[ggml.Type]*Format {
	formats := map[ggml.Type]*Format{}
	for _, weights := range ggml.WeightTypes() {
		values, bytes := int(weights.BlockValues()), int(weights.BlockBytes())
		unpack := func(panel, row *byte, _, steps int, _ uintptr, _, _ int) {
			Decode(weights, unsafe.Slice((*float32)(unsafe.Pointer(panel)), steps*values), unsafe.Slice(row, steps*bytes))
		}
		formats[weights] = &Format{StepValues: values, StepBytes: bytes, Unpack: unpack}
	}
	return formats
}

func multiplyPortable(sums *float32, tile, x *byte, inputs *uint64, steps int, _ uintptr, _, _ int) {
	rows := (*portableTile)(unsafe.Pointer(tile))
	activations := unsafe.Slice((*float32)(unsafe.Add(unsafe.Pointer(x), *inputs)), steps)
	row0, row1, row2, row3 := rows[0][:steps], rows[1][:steps], rows[2][:steps], rows[3][:steps]
	var sum0, sum1, sum2, sum3 float32
	for column, activation := range activations {
		// The conversions forbid fused multiply-adds, so that every architecture gives the same bits.
		sum0 += float32(row0[column] * activation)
		sum1 += float32(row1[column] * activation)
		sum2 += float32(row2[column] * activation)
		sum3 += float32(row3[column] * activation)
	}
	totals := unsafe.Slice(sums, len(rows))
	totals[0] += sum0
	totals[1] += sum1
	totals[2] += sum2
	totals[3] += sum3
}

func swiGLUPortable(result, gate, up *float32, count int) {
	results, ups := unsafe.Slice(result, count), unsafe.Slice(up, count)
	for i, g := range unsafe.Slice(gate, count) {
		results[i] = float32(float64(g)/(1+math.Exp(-float64(g)))) * ups[i]
	}
}

// Decode is ggml.Decode for sizes that a plan has checked.
func Decode(weights ggml.Type, values []float32, blocks []byte) {
	if err := ggml.Decode(weights, values, blocks); err != nil {
		panic(err)
	}
}
