package msl

import (
	"fmt"
	"strings"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/codebook"
)

// PieceValues is the number of weights that a decoder yields at once.
const PieceValues = 32

// tritRuns is TRIT_RUNS in columns.h.
const tritRuns = 5

// format is what the host must know of a decoder.
type format struct {
	// run is the number of neighbouring columns in a piece; see columns.h.
	run    uint32
	levels *[16]int8
	grid   *codebook.Grid
}

var formats = map[ggml.Type]format{
	ggml.F32:     {run: 32},
	ggml.F16:     {run: 32},
	ggml.BF16:    {run: 32},
	ggml.Q1_0:    {run: 32},
	ggml.Q2_0:    {run: 32},
	ggml.Q4_0:    {run: 32},
	ggml.Q4_1:    {run: 32},
	ggml.Q5_0:    {run: 32},
	ggml.Q5_1:    {run: 32},
	ggml.Q8_0:    {run: 32},
	ggml.Q2_K:    {run: 8},
	ggml.Q3_K:    {run: 4},
	ggml.Q4_K:    {run: 16},
	ggml.Q5_K:    {run: 4},
	ggml.Q6_K:    {run: 8},
	ggml.TQ1_0:   {run: tritRuns},
	ggml.TQ2_0:   {run: 8},
	ggml.IQ4_NL:  {run: 32, levels: &codebook.IQ4},
	ggml.IQ4_XS:  {run: 32, levels: &codebook.IQ4},
	ggml.MXFP4:   {run: 32, levels: &codebook.FP4},
	ggml.NVFP4:   {run: 32, levels: &codebook.FP4},
	ggml.IQ1_S:   {run: 32, grid: codebook.IQ1},
	ggml.IQ1_M:   {run: 32, grid: codebook.IQ1},
	ggml.IQ2_XXS: {run: 32, grid: codebook.IQ2XXS},
	ggml.IQ2_XS:  {run: 32, grid: codebook.IQ2XS},
	ggml.IQ2_S:   {run: 32, grid: codebook.IQ2S},
	ggml.IQ3_XXS: {run: 32, grid: codebook.IQ3XXS},
	ggml.IQ3_S:   {run: 32, grid: codebook.IQ3S},
}

// Run returns the number by which columns.h lays out the type's pieces, or 0 if the type has no decoder.
func Run(t ggml.Type) uint32 { return formats[t].run }

// Alignment is what a decoder assumes of a block's address: 1, 2 or 4 bytes.
func Alignment(t ggml.Type) uint32 {
	size := t.BlockBytes()
	return min(size&-size, 4)
}

// defineFormat writes the macros that piece.h expects.
func defineFormat(text *strings.Builder, t ggml.Type) {
	format := formats[t]
	fmt.Fprintf(text, "#define BLOCK_VALUES %d\n#define BLOCK_BYTES %d\n#define ALIGNMENT %d\n#define RUN %d\n",
		t.BlockValues(), t.BlockBytes(), Alignment(t), format.run)
	if format.levels != nil {
		text.WriteString("#define LEVELS")
		for _, level := range format.levels {
			fmt.Fprintf(text, " %d.0f,", level)
		}
		text.WriteString("\n")
	}
	if format.grid != nil {
		text.WriteString("#define GRID")
		for values := format.grid.Values; len(values) > 0; values = values[4:] {
			fmt.Fprintf(text, " 0x%xu,", []byte{byte(values[3]), byte(values[2]), byte(values[1]), byte(values[0])})
		}
		text.WriteString("\n")
	}
}
