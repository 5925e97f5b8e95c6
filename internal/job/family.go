// Package job runs any request of the oracle on seeded or saved tensors, and judges what comes out.
// The commands and receipts reach every op through it, so a new op needs only a family.
package job

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/reference"
	"github.com/ggmlcap/ggmlcap/internal/tensor"
	"github.com/ggmlcap/ggmlcap/routing"
)

// family is what this package must know of a group of entry points.
type family struct {
	entrypoints []capability.Entrypoint
	// infer returns the request that the given tensors and attributes spell. Shapes are checked against slots later.
	infer func(capability.Entrypoint, *Given) (capability.Request, error)
	// slots lists the inputs and outputs of a request, or fails with the oracle's refusal.
	slots func(capability.Request) ([]Slot, error)
	// expect returns the reference of each output slot, in order.
	expect func(*Job, reference.Sample) ([]*reference.Expected, error)
}

var families = []family{products, tensorOps}

// Entrypoints lists all that can be run.
func Entrypoints() (names []string) {
	for _, family := range families {
		for _, entrypoint := range family.entrypoints {
			names = append(names, string(entrypoint))
		}
	}
	return names
}

func familyOf(entrypoint capability.Entrypoint) (*family, error) {
	for i := range families {
		if slices.Contains(families[i].entrypoints, entrypoint) {
			return &families[i], nil
		}
	}
	return nil, fmt.Errorf("%q is not an op: use one of %s", entrypoint, strings.Join(Entrypoints(), ", "))
}

// Slot is one input or output of a request.
type Slot struct {
	// Name is how the command line and receipts call it.
	Name    string
	Operand routing.Operand
	Type    ggml.Type
	Shape   []int
	// Stack is the layout of weights, and zero for any other slot.
	Stack ggml.Stack
	// IDLimit bounds the values of a slot of ids, whose shape is [tokens, ids a token].
	IDLimit uint32
}

// IsWeights reports whether the slot is loaded as weights, not copied to a buffer.
func (s Slot) IsWeights() bool { return s.Stack.Matrices != 0 }

// IsOutput reports whether the op writes the slot.
func (s Slot) IsOutput() bool { return s.Operand.IsWritten() }

// Bytes is the slot's size.
func (s Slot) Bytes() uint64 {
	if s.IsWeights() {
		return s.Stack.Bytes()
	}
	size := uint64(s.Type.BlockBytes())
	for _, extent := range s.Shape {
		size = routing.SaturatingMul(size, uint64(extent))
	}
	return size
}

// Slots lists the inputs and outputs of a request.
func Slots(request capability.Request) ([]Slot, error) {
	family, err := familyOf(request.Invocation.Entrypoint)
	if err != nil {
		return nil, err
	}
	return family.slots(request)
}

// Given is what a user has supplied for an op.
type Given struct {
	Tensors map[string]tensor.Tensor
	// Attributes loses each entry as it is read, so that those left over can be refused.
	Attributes map[string]string
}

// Infer returns the request, under the default policy, for the tensors and attributes.
func Infer(entrypoint capability.Entrypoint, given *Given) (capability.Request, error) {
	family, err := familyOf(entrypoint)
	if err != nil {
		return capability.Request{}, err
	}
	request, err := family.infer(entrypoint, given)
	if unread := slices.Sorted(maps.Keys(given.Attributes)); err == nil && len(unread) > 0 {
		err = fmt.Errorf("it has no attribute %q", unread[0])
	}
	if err != nil {
		return capability.Request{}, fmt.Errorf("%s: %w", entrypoint, err)
	}
	return request, nil
}

// shape returns the dimensions of an input that has the given axes. Leading axes of 1 may be left out.
func (g *Given) shape(name string, axes ...string) ([]uint32, error) {
	input, ok := g.Tensors[name]
	if !ok {
		return nil, fmt.Errorf("input %s is missing", name)
	}
	shape := slices.Repeat([]uint32{1}, len(axes))
	for i, extent := range slices.Backward(input.Shape) {
		axis := i + len(axes) - len(input.Shape)
		if axis < 0 && extent != 1 || extent != int(uint32(extent)) {
			return nil, fmt.Errorf("input %s has shape %v, and must be %v", name, input.Shape, axes)
		}
		if axis >= 0 {
			shape[axis] = uint32(extent)
		}
	}
	return shape, nil
}

func (g *Given) has(name string) bool {
	_, ok := g.Tensors[name]
	return ok
}

// TotalBytes sums the sizes of slots. A sum that overflows is math.MaxUint64.
func TotalBytes(slots []Slot) (total uint64) {
	for _, slot := range slots {
		total = routing.SaturatingAdd(total, slot.Bytes())
	}
	return total
}

// Settings are the choices that a user makes for all requests.
type Settings struct {
	Policy                routing.Policy
	Exact, BatchInvariant bool
}

// Apply returns the request under the settings.
func (s Settings) Apply(request capability.Request) capability.Request {
	request.Options.Exact, request.Options.BatchInvariant = s.Exact, s.BatchInvariant
	if request.Invocation.Entrypoint.ReadsWeights() {
		request.Routing = s.Policy
	}
	return request
}
