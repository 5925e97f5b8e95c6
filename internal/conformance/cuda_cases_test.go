package conformance

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

// A change to the planner shows here, with no GPU, if it takes cases off the kernels that they are for.
func assertLastKernelHas(t *testing.T, target *routing.Target, cases []testCase, parameter routing.Parameter) {
	t.Helper()
	for _, c := range cases {
		plan := capability.AnswerFor(c.request, new(alwaysTiled(*target)))
		require.NoError(t, plan.Err())
		launches := plan.Device.Program.Launches
		assert.Contains(t, launches[len(launches)-1].Kernel.Parameters, parameter, "%s on %s", c.name, target.Name)
	}
}

func TestFewCoresCasesAreRelayed(t *testing.T) {
	for _, target := range (cudaplan.Planner{}).Targets() {
		target.Cores = relayingCores
		assertLastKernelHas(t, &target, relayedCases(), routing.Number("relayed", 1))
	}
}

func TestFewCoresCasesGiveClustersSeveralBatches(t *testing.T) {
	h100 := cudaplan.Planner{}.Targets()[1]
	h100.Cores = relayingCores
	assertLastKernelHas(t, &h100, manyBatchCases(), routing.Number("split", 2))
	assertLastKernelHas(t, &h100, manyBatchCases(), routing.Number("one_batch", 0))
}

func TestF32CasesTakeTiles(t *testing.T) {
	for _, target := range (cudaplan.Planner{}).Targets() {
		assertLastKernelHas(t, &target, append(f32TileCases(), evenF32Cases()...), routing.Number("terms", 2))
	}
}
