package cudaplan

import (
	"iter"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Piece is a run of a stack's raw bytes, and the launch that repacks it. That binds a copy of the run, then the
// resident weights from ResidentOffset on.
type Piece struct {
	Start, End, ResidentOffset uint64
	Launch                     routing.Launch
}

// Pieces cuts a stack into several whole matrices at a time, or else into strips of one. Only a single strip can
// exceed mostBytes.
func Pieces(stack ggml.Stack, mostBytes uint32) iter.Seq[Piece] {
	layout, stripBytes := LayoutOf(routing.Part{Stack: stack}), stripRows*stack.RowBytes()
	mostMatrices, mostStrips := uint64(1), max(uint64(mostBytes)/stripBytes, 1)
	if stack.MatrixBytes() <= uint64(mostBytes) {
		mostMatrices, mostStrips = 1+(uint64(mostBytes)-stack.MatrixBytes())/max(stack.Stride, 1), uint64(layout.Strips)
	}
	return func(yield func(Piece) bool) {
		for matrix := uint64(0); matrix < uint64(stack.Matrices); matrix += mostMatrices {
			for strip := uint64(0); strip < uint64(layout.Strips); strip += mostStrips {
				matrices, strips := min(mostMatrices, uint64(stack.Matrices)-matrix), min(mostStrips, uint64(layout.Strips)-strip)
				piece := Piece{
					Start:          matrix*stack.Stride + strip*stripBytes,
					End:            (matrix+matrices-1)*stack.Stride + min((strip+strips)*stripBytes, stack.MatrixBytes()),
					ResidentOffset: matrix * layout.MatrixBytes,
					Launch:         repack(stack, layout, matrices, uint32(strip), uint32(strips)),
				}
				if !yield(piece) {
					return
				}
			}
		}
	}
}

func repack(stack ggml.Stack, layout Layout, matrices uint64, firstStrip, strips uint32) routing.Launch {
	return routing.Launch{
		Kernel:   typedKernel("repack", stack.Type),
		Geometry: geometry(matrices*uint64(strips), min(layout.Steps, 16)*unitGroups, 0),
		Bindings: []routing.Binding{{Operand: routing.X}, {Operand: routing.W, Writes: true}},
		Arguments: struct {
			Layout
			FirstStrip, Strips, RawStride, Columns uint32
		}{layout, firstStrip, strips, uint32(stack.Stride * min(matrices-1, 1)), stack.Cols},
	}
}
