package metalplan

import (
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Knobs lists what can be tuned on the target.
func (Planner) Knobs(*routing.Target) []routing.Knob { return nil }

// ResidentBytes is the size of the device buffer that holds a loaded stack.
func (Planner) ResidentBytes(_ *routing.Target, stack ggml.Stack) uint64 { return stack.Bytes() }

// Product schedules one part of a product.
func (Planner) Product(_ *routing.Target, product *routing.Product, _ routing.Part) (routing.Schedule, error) {
	return routing.Schedule{}, routing.Refuse(routing.UnsupportedType, "Metal has no kernel for %s", product.Weights.Type)
}
