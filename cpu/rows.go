package cpu

import (
	"math"
	"math/bits"

	"github.com/ggmlcap/ggmlcap/cpu/internal/kernel"
	"github.com/ggmlcap/ggmlcap/ggml"
)

// element works on rows of any length of one type: on whole vectors with a set's kernels, then with the portable ones.
type element struct {
	whole, rest  *kernel.Element
	lanes, bytes int
}

func elementOf(set *kernel.Set, elementType ggml.Type) element {
	return element{set.Elements[elementType], kernel.PortableRows.Elements[elementType], set.Lanes, int(elementType.BlockBytes())}
}

// inVectors calls run for the whole vectors among count values, then for the values that are left.
func inVectors[Kernels any](whole, rest Kernels, lanes, count int, run func(kernels Kernels, lanes, first, vectors int)) {
	vectors := count >> bits.TrailingZeros(uint(lanes))
	if vectors > 0 {
		run(whole, lanes, 0, vectors)
	}
	if first := vectors * lanes; first < count {
		run(rest, 1, first, count-first)
	}
}

// each is inVectors for a row of values, whose length it checks.
func (e *element) each(values []byte, count int, run func(kernels *kernel.Element, values *byte, first, vectors int)) {
	values = values[:count*e.bytes]
	inVectors(e.whole, e.rest, e.lanes, count, func(kernels *kernel.Element, _, first, vectors int) {
		run(kernels, &values[first*e.bytes], first, vectors)
	})
}

func (e *element) widen(floats []float32, values []byte) {
	e.each(values, len(floats), func(k *kernel.Element, at *byte, first, vectors int) { k.Widen(&floats[first], at, vectors) })
}

func (e *element) narrow(values []byte, floats []float32) {
	e.each(values, len(floats), func(k *kernel.Element, at *byte, first, vectors int) { k.Narrow(at, &floats[first], vectors) })
}

// gather widens values that lie stride apart, into floats that lie step apart.
func (e *element) gather(floats []float32, step int, values []byte, stride, count int) {
	for i := range count {
		e.rest.Widen(&floats[i*step], &values[i*stride*e.bytes], 1)
	}
}

// add adds factor*values, which lie stride apart. Unless that is 1 they pass through spare.
func (e *element) add(floats []float32, values []byte, stride int, factor *float32, spare *float32) {
	if stride == 1 {
		e.each(values, len(floats), func(k *kernel.Element, at *byte, first, vectors int) { k.Add(&floats[first], at, factor, vectors) })
		return
	}
	for i := range floats {
		if i == 0 || stride != 0 {
			e.rest.Widen(spare, &values[i*stride*e.bytes], 1)
		}
		floats[i] += float32(*factor * *spare)
	}
}

var one float32 = 1

func isFinite(value float64) bool { return math.Abs(value) <= math.MaxFloat64 }
