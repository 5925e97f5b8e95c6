package scrutiny

import (
	"flag"
	"os"
	"testing"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/internal/conformance"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/simtest"
)

var thorough = flag.Bool("thorough", os.Getenv("CI") == "true", "run the tests that take minutes on an empty cache")

func requireThorough(t *testing.T) {
	t.Helper()
	simtest.Path(t)
	if !*thorough {
		t.Skip("takes minutes on an empty cache: give -thorough, or set CI=true")
	}
}

func metalConfig(sim *simtest.Sim) ggmlcap.Config {
	return ggmlcap.Config{Backend: routing.Metal, MetalLibrary: sim.Path, MetalConcurrent: true}
}

// The three devices plan the tensor, the simdgroup and the plain kernels.
func TestKernelsUnderSanitizers(t *testing.T) {
	requireThorough(t)
	for _, device := range []simtest.Device{simtest.M5, simtest.M1, simtest.Intel} {
		for order, reversed := range map[string]bool{"forward": false, "reversed": true} {
			t.Run(string(device)+"-"+order, func(t *testing.T) {
				sim := simtest.New(t, simtest.Config{Device: device, Checked: true, Reversed: reversed})
				conformance.Run(t, conformance.Config{Device: metalConfig(sim), Depth: conformance.Sanitizer, Testdata: "../../../testdata", Seed: 1})
			})
		}
	}
}
