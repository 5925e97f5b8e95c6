package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// A change to the cost model shows here, with no GPU, if it takes these cases off the kernels that they are for.
func TestFewCoresCasesAreRelayed(t *testing.T) {
	for _, target := range (cudaplan.Planner{}).Targets() {
		target.Cores = relayingCores
		for _, c := range relayedCases() {
			plan := capability.AnswerFor(c.request, &target)
			require.NoError(t, plan.Err())
			launches := plan.Device.Program.Launches
			assert.Contains(t, launches[len(launches)-1].Kernel.String(), "relayed=1", "%s on %s", c.name, target.Name)
		}
	}
}
