package tensor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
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

// ParseNPY reads the contents of a .npy file, in either byte order, and in C or Fortran order.
func ParseNPY(file []byte) (Tensor, error) {
	rest := bytes.NewReader(file)
	header, err := readNPYHeader(file, rest)
	if err != nil {
		return Tensor{}, err
	}
	name := strings.Trim(header.Descr.Type, "'")
	elementType, ok := npyTypes[strings.TrimLeft(name, "<>|=")]
	if !ok {
		return Tensor{}, fmt.Errorf("dtype %.40q is not read: save it as float16, float32, float64, int32 or int64", name)
	}
	size := int(elementType.BlockBytes())
	want := uint64(size)
	for _, extent := range header.Descr.Shape {
		want = routing.SaturatingMul(want, uint64(extent))
		if extent < 0 {
			return Tensor{}, fmt.Errorf("shape %v has a negative dimension", header.Descr.Shape)
		}
	}
	if want != uint64(rest.Len()) {
		return Tensor{}, fmt.Errorf("shape %v of %s needs %d bytes, and the file has %d", header.Descr.Shape, name, want, rest.Len())
	}
	data := bytes.Clone(file[len(file)-rest.Len():]) // the copy is aligned
	if strings.HasPrefix(name, ">") {
		for element := range slices.Chunk(data, size) {
			slices.Reverse(element)
		}
	}
	if header.Descr.Fortran {
		data = reverseAxes(data, size, header.Descr.Shape)
	}
	return Tensor{Type: elementType, Shape: header.Descr.Shape, Data: data}, nil
}

func readNPYHeader(file []byte, rest io.Reader) (_ npy.Header, err error) {
	if len(file) < 12 || !bytes.HasPrefix(file, npy.Magic[:]) {
		return npy.Header{}, errors.New("not a .npy file: write it with numpy.save, or name a GGUF tensor as FILE.gguf:TENSOR")
	}
	// npyio allocates whatever length a header states, and panics on one that is cut or reordered.
	damaged := errors.New("the .npy header is cut short or damaged")
	if file[6] > 1 && int(binary.LittleEndian.Uint32(file[8:])) > len(file) {
		return npy.Header{}, damaged
	}
	defer func() {
		if recover() != nil {
			err = damaged
		}
	}()
	reader, err := npy.NewReader(rest)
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
	shape := ""
	for _, extent := range t.Shape {
		shape += fmt.Sprintf("%d,", extent)
	}
	const prefixBytes, alignment = 10, 64
	header := fmt.Sprintf("{'descr': '<f%d', 'fortran_order': False, 'shape': (%s), }", t.Type.BlockBytes(), shape)
	header += strings.Repeat(" ", alignment-1-(prefixBytes+len(header))%alignment) + "\n"
	return slices.Concat(npy.Magic[:], []byte{1, 0, byte(len(header)), byte(len(header) >> 8)}, []byte(header), t.Data), nil
}
