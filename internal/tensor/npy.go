package tensor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"codeberg.org/sbinet/npyio/npy"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// npyTypes is keyed by NumPy's name without its byte order. V2 is how it saves the bfloat16 of ml_dtypes.
var npyTypes = map[string]ggml.Type{
	"f2": ggml.F16, "f4": ggml.F32, "f8": ggml.F64, "V2": ggml.BF16,
	"i4": ggml.I32, "u4": ggml.I32, "i8": ggml.I64, "u8": ggml.I64,
}

// Limits on a .npy file. Those on its header and its axes are NumPy's own.
const (
	maxNPYBytes       = 8 << 30
	maxNPYHeaderBytes = 10_000
	maxNPYAxes        = 64
)

// npyLayout is what the header of a .npy file says, checked against the file's size.
type npyLayout struct {
	Tensor
	bytes              uint64
	bigEndian, fortran bool
}

// ReadNPY reads a .npy file of the given size, in either byte order, and in C or Fortran order.
func ReadNPY(file io.Reader, size int64) (Tensor, error) {
	layout, err := readLayout(file, size)
	if err != nil {
		return Tensor{}, err
	}
	array, elementBytes := layout.Tensor, int(layout.Type.BlockBytes())
	array.Data = make([]byte, layout.bytes)
	if _, err := io.ReadFull(file, array.Data); err != nil {
		return Tensor{}, err
	}
	if layout.bigEndian {
		for element := range slices.Chunk(array.Data, elementBytes) {
			slices.Reverse(element)
		}
	}
	if layout.fortran {
		array.Data = reverseAxes(array.Data, elementBytes, array.Shape)
	}
	return array, nil
}

func describeNPY(file io.Reader, size int64) (Tensor, error) {
	layout, err := readLayout(file, size)
	return layout.Tensor, err
}

// readLayout leaves the file at its first value.
func readLayout(file io.Reader, size int64) (npyLayout, error) {
	rest := &io.LimitedReader{R: file, N: size}
	header, err := readNPYHeader(rest)
	if err != nil {
		return npyLayout{}, err
	}
	name, shape := strings.Trim(header.Descr.Type, "'"), header.Descr.Shape
	elementType, ok := npyTypes[strings.TrimLeft(name, "<>|=")]
	want := uint64(elementType.BlockBytes())
	for _, extent := range shape {
		want = routing.SaturatingMul(want, uint64(extent))
	}
	switch {
	case !ok:
		err = fmt.Errorf("dtype %.40q is not read: save it as float16, float32, float64, int32 or int64", name)
	case len(shape) > maxNPYAxes:
		err = fmt.Errorf("it has %d axes, and the limit is %d", len(shape), maxNPYAxes)
	case len(shape) > 0 && slices.Min(shape) < 0:
		err = fmt.Errorf("shape %v has a negative dimension", shape)
	case want != uint64(rest.N):
		err = fmt.Errorf("shape %v of %s needs %d bytes, and the file has %d", shape, name, want, rest.N)
	case want > maxNPYBytes:
		err = fmt.Errorf("its values take %d bytes, and the limit is %d: put larger weights in a GGUF file", want, uint64(maxNPYBytes))
	}
	return npyLayout{Tensor{Type: elementType, Shape: shape}, want, strings.HasPrefix(name, ">"), header.Descr.Fortran}, err
}

func readNPYHeader(file io.Reader) (_ npy.Header, err error) {
	// The magic, the version and the header's length, which has 2 bytes in version 1 and 4 later.
	start := make([]byte, 12)
	if _, err := io.ReadFull(file, start); err != nil || !bytes.HasPrefix(start, npy.Magic[:]) {
		return npy.Header{}, errors.New("not a .npy file: write it with numpy.save, or name a GGUF tensor as FILE.gguf:TENSOR")
	}
	length := binary.LittleEndian.Uint32(start[8:])
	if start[6] == 1 {
		length &= math.MaxUint16
	}
	// npyio allocates whatever length a header states, and panics on one that is cut or reordered.
	if length > maxNPYHeaderBytes {
		return npy.Header{}, fmt.Errorf("the .npy header has %d bytes, and the limit is %d", length, maxNPYHeaderBytes)
	}
	damaged := errors.New("the .npy header is cut short or damaged")
	defer func() {
		if recover() != nil {
			err = damaged
		}
	}()
	reader, err := npy.NewReader(io.MultiReader(bytes.NewReader(start), file))
	if err != nil {
		return npy.Header{}, fmt.Errorf("%w: %w", damaged, err)
	}
	return reader.Header, nil
}

// reverseAxes turns column-major data into row-major.
func reverseAxes(data []byte, size int, shape []int) []byte {
	ordered := make([]byte, len(data))
	for from := range len(data) / size {
		to, rest := 0, from
		for _, extent := range shape {
			to, rest = to*extent+rest%extent, rest/extent
		}
		copy(ordered[to*size:][:size], data[from*size:])
	}
	return ordered
}

// NPY returns a floating-point tensor as a .npy file. BF16, which NumPy lacks, is widened to float32.
// npyio is no help here: its writer takes shapes only from Go types, and panics on float16.
func (t Tensor) NPY() (_ []byte, err error) {
	if t.Type != ggml.F16 {
		if t, err = t.As(ggml.F32); err != nil {
			return nil, err
		}
	}
	var shape strings.Builder
	for _, extent := range t.Shape {
		fmt.Fprintf(&shape, "%d,", extent)
	}
	const prefixBytes, alignment = 10, 64
	header := fmt.Sprintf("{'descr': '<f%d', 'fortran_order': False, 'shape': (%s), }", t.Type.BlockBytes(), shape.String())
	header += strings.Repeat(" ", alignment-1-(prefixBytes+len(header))%alignment) + "\n"
	return slices.Concat(npy.Magic[:], []byte{1, 0, byte(len(header)), byte(len(header) >> 8)}, []byte(header), t.Data), nil
}
