package ggmlcap_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/routing"
)

func (r *rig) tensor(values []float32, shape ...uint32) ggmlcap.Tensor {
	r.Helper()
	return upload(r, values).As(ggml.F32, shape...)
}

func TestNormsByHand(t *testing.T) {
	onEachBackend(t, func(r *rig, _ testdevice.Device) {
		op := ggmlcap.Norm{
			X: r.tensor([]float32{0, 4, 1, 3}, 2, 2), Skip: r.tensor([]float32{1}), Bias: r.tensor([]float32{0, 2}, 2),
			Scale: r.tensor([]float32{1, 10}, 2), Shift: r.tensor([]float32{0.5, 0}, 2),
			Y: r.zeros(4), Sum: r.zeros(4), Mean: r.zeros(2), InvStd: r.zeros(2),
		}
		r.must(r.stream.LayerNorm(op))
		assert.Equal(r, []float32{1, 7, 2, 6}, r.read(op.Sum))
		assert.Equal(r, []float32{4, 4}, r.read(op.Mean))
		assert.InDeltaSlice(r, []float32{1.0 / 3, 0.5}, r.read(op.InvStd), 1e-6)
		assert.InDeltaSlice(r, []float32{-0.5, 10, -0.5, 10}, r.read(op.Y), 1e-5)

		// A scale of two axes makes one row of all four values, whose mean square is 6.5.
		whole := ggmlcap.Norm{X: op.X, Scale: r.tensor([]float32{3, 3, 3, 3}, 2, 2), Y: op.Y, Epsilon: 2.5}
		r.must(r.stream.RMSNorm(whole))
		assert.InDeltaSlice(r, []float32{0, 4, 1, 3}, r.read(op.Y), 1e-5)
	})
}

func TestProductsByHand(t *testing.T) {
	onEachBackend(t, func(r *rig, _ testdevice.Device) {
		op := ggmlcap.MatMul{
			A: r.tensor([]float32{1, 2, 99, 3, 4}, 2, 2).Strided(3, 1), B: r.tensor([]float32{1, 0, 1, -1}, 2, 2), Y: r.zeros(4),
		}
		r.must(r.stream.MatMul(op))
		assert.Equal(r, []float32{3, -2, 7, -4}, r.read(op.Y))
		op.TransA, op.TransB, op.Bias, op.Activation = true, true, r.tensor([]float32{0, -5}, 2), routing.ReLU
		r.must(r.stream.Gemm(op, 2, 10, r.tensor([]float32{1, 0}, 2, 1)))
		assert.Equal(r, []float32{12, 1, 4, 0}, r.read(op.Y))

		// With no tokens, a caller may still pass its usual buffers.
		r.must(r.stream.MatMul(ggmlcap.MatMul{A: op.A.Buffer.As(ggml.F32, 0, 2), B: op.B, Y: op.Y}))
		assert.Equal(r, []float32{12, 1, 4, 0}, r.read(op.Y))
	})
}

func TestBadTensorsAreNamed(t *testing.T) {
	r := newRig(t, cpuDevice.Open(t))
	x, y := r.zeros(8), r.zeros(8)
	square, row := x.As(ggml.F32, 2, 2), x.As(ggml.F32, 8)
	for want, err := range map[string]error{
		"matmul: unsupported_type: b is F16, but a is F32": r.stream.MatMul(ggmlcap.MatMul{A: square, B: x.As(ggml.F16, 2, 2), Y: y}),
		"a has 9 axes":         r.stream.MatMul(ggmlcap.MatMul{A: x.As(ggml.F32, 1, 1, 1, 1, 1, 1, 1, 2, 2), B: square, Y: y}),
		`activation is "tanh"`: r.stream.MatMul(ggmlcap.MatMul{A: square, B: square, Y: y, Activation: "tanh"}),
		"operand b: invalid argument: it has 32 bytes, but needs 40": r.stream.MatMul(ggmlcap.MatMul{A: square, B: square.Strided(8, 1), Y: y}),
		"rms_norm: invalid_operation_contract: scale is missing":     r.stream.RMSNorm(ggmlcap.Norm{X: row, Y: y}),
		"layer_norm: operand y: invalid argument: it is missing":     r.stream.LayerNorm(ggmlcap.Norm{X: row, Scale: row}),
		"it has no skip, bias or sum":                                r.stream.LayerNorm(ggmlcap.Norm{X: row, Scale: row, Bias: row, Y: y}),
		"it is written, but overlaps operand x":                      r.stream.RMSNorm(ggmlcap.Norm{X: row, Scale: row, Y: x}),
	} {
		assert.ErrorContains(t, err, want)
	}
}

// BenchmarkGemm times an F32 product of 1024³ on all threads, ours and gonum's.
func BenchmarkGemm(b *testing.B) {
	const side = 1024
	left, right, output := synth.Gaussian(side*side, 1), synth.Gaussian(side*side, 2), make([]float32, side*side)
	r := newRig(b, cpuDevice.Open(b))
	op := ggmlcap.MatMul{A: r.tensor(left, side, side), B: r.tensor(right, side, side), Y: r.zeros(side * side)}
	run := func(name string, multiply func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, multiply())
			}
			b.ReportMetric(2*side*side*side*float64(b.N)/float64(b.Elapsed()), "GFLOP/s")
		})
	}
	run("ggmlcap", func() error { return r.stream.MatMul(op) })
	run("gonum", func() error {
		gonum.Implementation{}.Sgemm(blas.NoTrans, blas.NoTrans, side, side, side, 1, left, side, right, side, 0, output, side)
		return nil
	})
}
