package capability_test

import (
	"fmt"
	"log"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
)

func ExampleAnswer() {
	for _, k := range []uint32{4096, 704} {
		invocation := capability.Invocation{Entrypoint: capability.DenseAuto, M: 4, N: 4096, K: k}
		plan := capability.Answer(capability.NewRequest(invocation, ggml.Q4_K))
		if plan.Executable {
			fmt.Println(plan.Route, plan.MinimumTotalWeightBytes)
		} else {
			fmt.Println(plan.RejectionCode)
		}
	}
	// Output:
	// dense_width_mn 9437184
	// unsupported_layout
}

// Any machine can plan for any target. This output head is past the 1 GiB buffers of an Intel Mac.
func ExampleAnswerFor() {
	target, err := capability.LoadTarget("metal-intel")
	if err != nil {
		log.Fatal(err)
	}
	invocation := capability.Invocation{Entrypoint: capability.DenseAuto, M: 1, N: 152064, K: 8192}
	plan := capability.AnswerFor(capability.NewRequest(invocation, ggml.Q8_0), target)
	fmt.Println(plan.Route, "in", plan.Device.WeightParts, "parts; batch invariant:", plan.Device.BatchInvariant)
	// Output: dense_mv_nr2 in 2 parts; batch invariant: true
}
