package ggmlcap_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/experts"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/synth"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Each typed op must hand its fields to the right operands, on both sides of every threshold.
func TestOpsComputeWhatTheyDocument(t *testing.T) {
	const matrices, topK = 4, 3
	for _, tokens := range []uint32{1, 11, 33} {
		t.Run(fmt.Sprint(tokens), func(t *testing.T) {
			r := newRig(t, cpuDevice.Open(t))
			slots := int(tokens * topK)
			in := reference.Inputs{
				X: synth.Gaussian(matrices*int(tokens)*cols, 1), X2: synth.Gaussian(slots*cols, 2), IDs: synth.IDs(tokens, topK, matrices, 3),
				Bias: synth.Gaussian(matrices*rows, 4), Bias2: synth.Gaussian(matrices*rows, 5),
				Scale: synth.Gaussian(matrices, 6), Scale2: synth.Gaussian(matrices, 7),
			}
			in.PermutedX = synth.BF16(in.X)
			x, ids, bias, bias2 := upload(r, in.X), upload(r, in.IDs), upload(r, in.Bias), upload(r, in.Bias2)
			y, y2 := r.zeros(slots*cols), r.zeros(slots*cols)
			check := func(name string, product routing.Product, err error) {
				require.NoError(t, err, name)
				product.Weights, product.Tokens, product.TopK = in.W.Stack, tokens, max(product.TopK, 1)
				if product.RowBytes == 0 {
					product.RowBytes, product.BatchBytes = 4*cols, 4*cols*uint64(tokens)
				}
				product.Options.Bias, product.Options.ExpertScale = true, product.Form == routing.Experts
				expected, err := reference.Product(&product, &in, reference.Contract{Tolerance: 1e-5}, reference.Sample{})
				require.NoError(t, err, name)
				for i, output := range []ggmlcap.Buffer{y, y2}[:len(expected)] {
					assert.NoError(t, expected[i].Compare(r.read(output)).Err(), name)
				}
			}

			in.W, in.W2 = someBlocks(1, 8), someBlocks(1, 9)
			w, w2 := r.load(in.W), r.load(in.W2)
			check("dense", routing.Product{}, r.stream.Dense(ggmlcap.Dense{W: w, X: x, Y: y, Bias: bias, Tokens: tokens}))
			check("permuted", routing.Product{Input: routing.Permuted, HeadDim: 64},
				r.stream.Dense(ggmlcap.Dense{W: w, X: upload(r, in.PermutedX), Y: y, Bias: bias, Tokens: tokens, HeadDim: 64}))
			check("gate and up", routing.Product{Pair: routing.GateUp},
				r.stream.GateUp(ggmlcap.GateUp{Gate: w, Up: w2, X: x, Y: y, GateBias: bias, UpBias: bias2, Tokens: tokens}))
			check("gather", routing.Product{Form: routing.Gather}, r.stream.Gather(ggmlcap.Gather{Table: w, IDs: ids, Y: y, Tokens: tokens}))

			in.W, in.W2 = someBlocks(matrices, 8), someBlocks(matrices, 9)
			w, w2 = r.load(in.W), r.load(in.W2)
			batched := ggmlcap.Batched{W: w, X: x, Y: y, Bias: bias, Tokens: tokens}
			check("batched", routing.Product{Form: routing.Batched}, r.stream.Batched(batched))
			if batched.RowBytes, batched.BatchBytes = 4*cols*matrices, 4*cols; tokens > routing.MaxWidth {
				check("strided", routing.Product{Form: routing.Batched, RowBytes: batched.RowBytes, BatchBytes: batched.BatchBytes},
					r.stream.Batched(batched))
			}

			routed := ggmlcap.Routed{IDs: ids, Tokens: tokens, TopK: topK}
			first := ggmlcap.Projection{W: w, Y: y, Bias: bias, Scale: upload(r, in.Scale)}
			second := ggmlcap.Projection{W: w2, Y: y2, Bias: bias2, Scale: upload(r, in.Scale2)}
			check("experts", routing.Product{Form: routing.Experts, TopK: topK},
				r.stream.Experts(ggmlcap.Experts{Routed: routed, Projection: first, X: x}))
			counts, lists := experts.Shape{Weights: w.Stack(), Tokens: tokens}.ScratchBytes()
			routed.ScratchCounts, routed.ScratchRows = r.zeros(int(counts/4)), r.zeros(int(lists/4))
			check("slotted", routing.Product{Form: routing.Experts, TopK: topK, Input: routing.Slotted},
				r.stream.Experts(ggmlcap.Experts{Routed: routed, Projection: first, X: x, Slotted: true}))
			check("pair", routing.Product{Form: routing.Experts, TopK: topK, Pair: routing.TwoOutputs},
				r.stream.ExpertPair(ggmlcap.ExpertPair{Routed: routed, First: first, Second: second, X: x}))
			check("SwiGLU", routing.Product{Form: routing.Experts, TopK: topK, Input: routing.SwiGLU},
				r.stream.SwiGLUDown(ggmlcap.SwiGLUDown{Routed: routed, Projection: first, Gate: x, Up: upload(r, in.X2)}))
		})
	}
}

func TestBadIDsNameTheCallersToken(t *testing.T) {
	onEachBackend(t, func(r *rig, _ testdevice.Device) {
		ids := upload(r, []uint32{0, 1, 2, 3, 1, 99})
		r.must(r.stream.Experts(ggmlcap.Experts{
			IDs: ids, Tokens: 3, TopK: 2,
			W: r.load(someBlocks(4, 1)), Y: r.zeros(6 * rows),
			X: r.zeros(6 * cols), Slotted: true,
		}))
		r.must(r.stream.Gather(ggmlcap.Gather{Table: r.load(someBlocks(1, 1)), IDs: ids, Y: r.zeros(6 * cols), Tokens: 6}))
		assert.EqualError(r, r.stream.Wait(r.Context()),
			"token 2 names an expert past the last one\ntoken 5 has an id past the end of the embedding table")
		assert.NoError(r, r.stream.Wait(r.Context()))
	})
}

func TestBadOperandsAreRefusedBeforeAnythingRuns(t *testing.T) {
	r, other := newRig(t, cpuDevice.Open(t)), newRig(t, cpuDevice.Open(t))
	good, arena := r.dense(), r.zeros(2*cols)
	gone := r.dense()
	r.must(gone.W.Close())
	r.must(gone.X.Close())
	r.must(r.stream.Observe(func(dispatch routing.Dispatch) { t.Errorf("sent %v", dispatch) }))

	for want, change := range map[string]func(*ggmlcap.Dense){
		"operand w: invalid argument: it is missing":                   func(op *ggmlcap.Dense) { op.W = nil },
		"operand y: invalid argument: it is missing":                   func(op *ggmlcap.Dense) { op.Y = ggmlcap.Buffer{} },
		"operand x: invalid argument: it has 1024 bytes, but needs 20": func(op *ggmlcap.Dense) { op.Tokens = 2 },
		"operand bias: invalid argument: it has 92 bytes":              func(op *ggmlcap.Dense) { op.Bias = r.zeros(rows - 1) },
		"operand x: invalid argument: it starts 4 bytes past":          func(op *ggmlcap.Dense) { op.X = r.view(arena, 4, 4*cols) },
		"operand x: invalid argument: it belongs to another device":    func(op *ggmlcap.Dense) { op.X = other.zeros(cols) },
		"operand w: invalid argument: it belongs to another device":    func(op *ggmlcap.Dense) { op.W = other.dense().W },
		"operand w: invalid argument: it is Q8_0 [2, 24, 256]":         func(op *ggmlcap.Dense) { op.W = r.load(someBlocks(2, 1)) },
		"operand w: already closed":                                    func(op *ggmlcap.Dense) { op.W = gone.W },
		"operand x: already closed":                                    func(op *ggmlcap.Dense) { op.X = r.view(gone.X, 0, 4*cols) },
		"operand y: invalid argument: it is written, but overlaps operand x": func(op *ggmlcap.Dense) {
			op.X, op.Y = arena, r.view(arena, 4*cols-16, 4*rows)
		},
	} {
		op := good
		change(&op)
		assert.ErrorContains(t, r.stream.Dense(op), "dense_auto: "+want)
	}
	assert.ErrorContains(t, r.stream.Dense(ggmlcap.Dense{W: good.W}), "dense_auto (Q8_0, M=0, N=24, K=256): invalid_dimensions")

	for _, tokens := range []uint32{1, 33} {
		projection := ggmlcap.Projection{W: r.load(someBlocks(2, 1)), Y: r.zeros(33 * rows)}
		pair := ggmlcap.ExpertPair{
			IDs: r.zeros(33), Tokens: tokens, TopK: 1, First: projection, Second: projection, X: r.zeros(33 * cols),
		}
		assert.ErrorContains(t, r.stream.ExpertPair(pair), "operand y2: invalid argument: it is written, but overlaps operand y")
		pair.Second.Y, pair.Second.Bias = r.zeros(33*rows), r.zeros(2*rows)
		assert.ErrorContains(t, r.stream.ExpertPair(pair), "operand bias2: invalid argument: this request does not take it")
	}

	// Only the bytes that an op uses count as overlap.
	r.must(r.stream.Observe(nil))
	good.X, good.Y = arena, r.view(arena, 4*cols, 4*rows)
	assert.NoError(t, r.stream.Dense(good))
}

func TestCopiesAndViewsStayInBounds(t *testing.T) {
	r := newRig(t, cpuDevice.Open(t))
	buffer := upload(r, []float32{1, 2, 3, 4})
	r.must(ggmlcap.Write(r.view(r.view(buffer, 4, 12), 4, 4), []float32{9}))
	assert.Equal(t, []float32{1, 2, 9, 4}, r.read(buffer))
	assert.Empty(t, r.read(r.zeros(0)))

	for _, span := range [][2]uint64{{17, 0}, {8, 9}, {8, 1<<64 - 4}} {
		_, err := buffer.View(span[0], span[1])
		assert.ErrorIs(t, err, ggmlcap.ErrInvalid)
	}
	assert.ErrorIs(t, ggmlcap.Write(buffer, make([]byte, 17)), ggmlcap.ErrInvalid)
	assert.ErrorIs(t, ggmlcap.Read(ggmlcap.Buffer{}, []byte{}), ggmlcap.ErrInvalid)
	assert.ErrorIs(t, r.view(buffer, 0, 16).Close(), ggmlcap.ErrInvalid)

	op := r.dense()
	r.must(r.stream.Dense(op))
	assert.ErrorIs(t, ggmlcap.Read(op.Y, []float32{0}), ggmlcap.ErrBusy)
	assert.ErrorIs(t, ggmlcap.Write(op.X, []float32{0}), ggmlcap.ErrBusy)

	short := someBlocks(1, 1)
	short.Data = short.Data[1:]
	_, err := r.device.Load(short)
	assert.ErrorIs(t, err, ggmlcap.ErrInvalid)
}
