package routing

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/ggmlcap/ggmlcap/ggml"
)

// MaxRank is the most axes that a tensor may have.
const MaxRank = 8

// Dims holds a number for each axis of a tensor, outermost first. It can be compared with ==.
// The zero value is absent, which differs from NewDims(), the shape of a scalar.
type Dims struct {
	length uint32 // the rank plus one
	values [MaxRank]uint32
}

// NewDims copies its values. Of more than MaxRank it keeps only the count, for the oracle to refuse.
func NewDims(values ...uint32) Dims {
	dims := Dims{length: uint32(len(values)) + 1}
	copy(dims.values[:], values)
	return dims
}

// IsZero reports whether d is absent.
func (d Dims) IsZero() bool { return d.length == 0 }

// Rank counts the axes.
func (d Dims) Rank() int { return max(int(d.length)-1, 0) }

// Values returns a copy of the numbers.
func (d Dims) Values() []uint32 { return slices.Clone(d.values[:min(d.Rank(), MaxRank)]) }

// Count multiplies the numbers. A product that overflows is math.MaxUint64.
func (d Dims) Count() uint64 {
	count := uint64(1)
	for _, extent := range d.values[:min(d.Rank(), MaxRank)] {
		count = SaturatingMul(count, uint64(extent))
	}
	return count
}

func (d Dims) String() string { return fmt.Sprint(d.Values()) }

// MarshalJSONTo writes an array.
func (d Dims) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return json.MarshalEncode(encoder, d.Values())
}

// UnmarshalJSONFrom reads an array of at most MaxRank numbers.
func (d *Dims) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	var values []*uint32
	if err := json.UnmarshalDecode(decoder, &values); err != nil {
		return err
	}
	if values == nil || len(values) > MaxRank || slices.Contains(values, nil) {
		return fmt.Errorf("want an array of at most %d integers", MaxRank)
	}
	*d = Dims{length: uint32(len(values)) + 1}
	for axis, value := range values {
		d.values[axis] = *value
	}
	return nil
}

// Tensor is the type and layout of an input of a norm or a MatMul. The zero value is an input that is left out.
type Tensor struct {
	Type  ggml.Type
	Shape Dims
	// Strides, if present, count the values from one step of each axis to the next. Without them, data is row-major.
	Strides Dims
}

// IsZero reports whether t is left out.
func (t *Tensor) IsZero() bool { return t.Shape.IsZero() }

// Axes lists the axes, outermost first. One of extent 1 has stride 0, so it can be broadcast.
func (t *Tensor) Axes() []Axis {
	axes, packed := make([]Axis, t.Shape.Rank()), uint64(1)
	for i, extent := range slices.Backward(t.Shape.values[:len(axes)]) {
		axes[i] = Axis{extent, packed}
		switch {
		case extent == 1:
			axes[i].Stride = 0
		case !t.Strides.IsZero():
			axes[i].Stride = uint64(t.Strides.values[i])
		}
		packed = SaturatingMul(packed, uint64(extent))
	}
	return axes
}

// Bytes is the span from the first value to the end of the last. A span that overflows is math.MaxUint64.
func (t *Tensor) Bytes() uint64 {
	if t.IsZero() || t.Shape.Count() == 0 {
		return 0
	}
	span := uint64(1)
	for _, axis := range t.Axes() {
		span = SaturatingAdd(span, SaturatingMul(uint64(axis.Extent-1), axis.Stride))
	}
	return SaturatingMul(span, uint64(t.Type.BlockBytes()))
}
