package routing

import "slices"

// Axis is Extent steps, each of Stride values.
type Axis struct {
	Extent uint32
	Stride uint64
}

// Walk finds a row or a matrix of a broadcast operand from its flat index. Kernels take it as it is.
type Walk struct {
	// The fastest axis comes first. There is always one.
	Strides [MaxRank - 1]uint64
	Extents [MaxRank - 1]uint32
	Axes    uint32
}

// NewWalk takes axes outermost first, and merges neighbours that step evenly. Their extents' product fits 32 bits.
func NewWalk(axes []Axis) Walk {
	walk := Walk{Axes: 1, Extents: [MaxRank - 1]uint32{1}}
	for _, axis := range slices.Backward(axes) {
		switch last := walk.Axes - 1; {
		case axis.Extent == 1:
		case walk.Extents[last] == 1:
			walk.Extents[last], walk.Strides[last] = axis.Extent, axis.Stride
		case axis.Stride == walk.Strides[last]*uint64(walk.Extents[last]):
			walk.Extents[last] *= axis.Extent
		default:
			walk.Extents[last+1], walk.Strides[last+1] = axis.Extent, axis.Stride
			walk.Axes++
		}
	}
	return walk
}

// Offset counts the values before the row or matrix of that index.
func (w *Walk) Offset(index uint32) (offset uint64) {
	last := w.Axes - 1
	for axis := range last {
		offset += uint64(index%w.Extents[axis]) * w.Strides[axis]
		index /= w.Extents[axis]
	}
	return offset + uint64(index)*w.Strides[last]
}

// StrideBits ors the strides together. A power of two divides every offset if it divides this.
func (w *Walk) StrideBits() (bits uint64) {
	for _, stride := range w.Strides {
		bits |= stride
	}
	return bits
}
