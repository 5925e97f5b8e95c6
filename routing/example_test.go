package routing_test

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

func ExamplePolicy_DenseRoute() {
	policy := routing.DefaultPolicy()
	policy.DenseTensorMm = routing.ForceSimd
	for _, tokens := range []uint32{1, 8, 9} {
		fmt.Println(policy.DenseRoute(ggml.Q6_K, tokens, 4096))
	}
	// Output:
	// dense_mv_nr2
	// dense_q6k_width_mn
	// dense_mm_simdgroup
}
