package cuda

import (
	"slices"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/codebook"
)

// tablesOf returns the codebook that a type's raw codes index, and the 8 or 16 letters, ascending,
// that its repacked codes stand for. Both are nil for a type with neither.
func tablesOf(t ggml.Type) (entries, alphabet []int8) {
	switch t {
	case ggml.IQ4_NL, ggml.IQ4_XS:
		return codebook.IQ4[:], sorted(codebook.IQ4[:])
	case ggml.MXFP4, ggml.NVFP4:
		return codebook.FP4[:], sorted(codebook.FP4[:])
	case ggml.IQ1_S, ggml.IQ1_M:
		for _, level := range codebook.IQ1.Levels {
			eighths := level * (1 / codebook.IQ1Delta)
			alphabet = append(alphabet, eighths-1, eighths+1)
		}
		return codebook.IQ1.Values, sorted(alphabet)
	}
	grid := signedGrids[t]
	if grid == nil {
		return nil, nil
	}
	for _, level := range grid.Levels {
		alphabet = append(alphabet, level, -level)
	}
	return grid.Values, sorted(alphabet)
}

var signedGrids = map[ggml.Type]*codebook.Grid{
	ggml.IQ2_XXS: codebook.IQ2XXS,
	ggml.IQ2_XS:  codebook.IQ2XS,
	ggml.IQ2_S:   codebook.IQ2S,
	ggml.IQ3_XXS: codebook.IQ3XXS,
	ggml.IQ3_S:   codebook.IQ3S,
}

// sorted orders letters, with zeros to make up the smallest alphabet.
func sorted(letters []int8) []int8 {
	alphabet := make([]int8, max(len(letters), 8))
	copy(alphabet, letters)
	slices.Sort(alphabet)
	return alphabet
}
