package ggml_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/gguftest"
)

func TestParseTypeIgnoresCaseAndUnderscores(t *testing.T) {
	for name, want := range map[string]ggml.Type{"Q4_K": ggml.Q4_K, "q4__k": ggml.Q4_K, "i_q4__x_s": ggml.IQ4_XS, "bf16": ggml.BF16, "I32": ggml.I32} {
		got, err := ggml.ParseType(name)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, name := range []string{"", "Q4_K_M", "Q4_2", " F16"} {
		_, err := ggml.ParseType(name)
		assert.ErrorIs(t, err, ggml.ErrType, name)
	}
	for _, weightType := range ggml.WeightTypes() {
		text, err := weightType.MarshalText()
		require.NoError(t, err)
		var read ggml.Type
		require.NoError(t, read.UnmarshalText(text))
		assert.Equal(t, weightType, read)
	}
}

func TestStacksAreChecked(t *testing.T) {
	stack := ggml.Stack{Type: ggml.Q4_K, Rows: 64, Cols: 512, Matrices: 3, Stride: 20000}
	require.NoError(t, stack.Validate())
	assert.EqualValues(t, 2*20000+64*2*144, stack.Bytes())

	for name, test := range map[string]struct {
		change func(*ggml.Stack)
		want   error
	}{
		"integers":     {func(s *ggml.Stack) { s.Type = ggml.I16 }, ggml.ErrType},
		"retired id":   {func(s *ggml.Stack) { s.Type = 4 }, ggml.ErrType},
		"part blocks":  {func(s *ggml.Stack) { s.Cols = 704 }, ggml.ErrShape},
		"no rows":      {func(s *ggml.Stack) { s.Rows = 0 }, ggml.ErrShape},
		"no matrices":  {func(s *ggml.Stack) { s.Matrices = 0 }, ggml.ErrShape},
		"short stride": {func(s *ggml.Stack) { s.Stride = 18431 }, ggml.ErrStride},
		"huge stride":  {func(s *ggml.Stack) { s.Stride = math.MaxUint64 / 2 }, ggml.ErrOverflow},
		"huge matrix":  {func(s *ggml.Stack) { s.Type, s.Rows, s.Cols = ggml.F32, math.MaxUint32, math.MaxUint32 }, ggml.ErrOverflow},
	} {
		changed := stack
		test.change(&changed)
		assert.ErrorIs(t, changed.Validate(), test.want, name)
	}
}

func TestViewsOfAFusedGateAndUp(t *testing.T) {
	const name = "blk.0.ffn_gate_up_exps.weight"
	whole, err := open(t, gguftest.Of(gguftest.T(name, ggml.Q4_K, 256, 128, 4)).Write(t)).Blocks(name)
	require.NoError(t, err)
	up, err := whole.RowRange(64, 64)
	require.NoError(t, err)
	assert.EqualValues(t, 9216, up.MatrixBytes())
	assert.EqualValues(t, 18432, up.Stride)
	assert.Equal(t, whole.Data[3*18432+9216:][:144], up.Row(3, 0))

	last, err := up.MatrixRange(3, 1)
	require.NoError(t, err)
	assert.Equal(t, whole.Data[3*18432+9216:], last.Data)
	assert.True(t, last.Mapped())
	last.Data = make([]byte, len(last.Data))
	assert.False(t, last.Mapped())

	_, err = whole.RowRange(65, 64)
	assert.ErrorIs(t, err, ggml.ErrShape)
	_, err = whole.MatrixRange(math.MaxUint32, 2)
	assert.ErrorIs(t, err, ggml.ErrShape)
}
