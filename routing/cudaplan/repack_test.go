package cudaplan_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// A row of 128 values of Q8_0 has 136 bytes. A strip has 2,176, and 64 more once repacked.
func TestPieces(t *testing.T) {
	type piece struct{ start, end, resident, blocks uint64 }
	for name, c := range map[string]struct {
		matrices, rows, mostBytes uint32
		stride                    uint64
		want                      []piece
	}{
		"whole":             {1, 20, 2720, 2720, []piece{{0, 2720, 0, 2}}},
		"strips":            {1, 40, 5000, 5440, []piece{{0, 4352, 0, 2}, {4352, 5440, 0, 1}}},
		"oversized strips":  {2, 20, 100, 3060, []piece{{0, 2176, 0, 1}, {2176, 2720, 0, 1}, {3060, 5236, 4480, 1}, {5236, 5780, 4480, 1}}},
		"several matrices":  {5, 20, 5780, 3060, []piece{{0, 5780, 0, 4}, {6120, 11900, 8960, 4}, {12240, 14960, 17920, 2}}},
		"gaps count as raw": {2, 20, 5779, 3060, []piece{{0, 2720, 0, 2}, {3060, 5780, 4480, 2}}},
	} {
		t.Run(name, func(t *testing.T) {
			stack := ggml.Stack{Type: ggml.Q8_0, Matrices: c.matrices, Rows: c.rows, Cols: 128, Stride: c.stride}
			require.NoError(t, stack.Validate())
			var got []piece
			for p := range cudaplan.Pieces(stack, c.mostBytes) {
				got = append(got, piece{p.Start, p.End, p.ResidentOffset, uint64(p.Launch.Grid[0])})
			}
			require.Equal(t, c.want, got)
		})
	}
}
