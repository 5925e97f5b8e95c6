package ggmlcap_test

import (
	"cmp"
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/internal/conformance"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
)

var (
	gridFlag = flag.String("grid", "", "whole, sampled or sanitizer; by default whole, but sampled on the Metal stand-in")
	seedFlag = flag.Uint64("seed", 1, "chooses the data, the sample and the drawn requests")
	hugeFlag = flag.Bool("huge", false, "run the huge cases whole even without a GPU: minutes, and 40 GB")
)

func TestConformance(t *testing.T) {
	depth := conformance.Depth(*gridFlag)
	require.Contains(t, []conformance.Depth{"", conformance.Whole, conformance.Sampled, conformance.Sanitizer}, depth, "-grid")
	testdevice.Each(t, func(t *testing.T, device testdevice.Device) {
		suite := conformance.Config{
			Device: device.Config, Depth: cmp.Or(depth, conformance.Whole), Testdata: "testdata", Seed: *seedFlag, WholeHuge: *hugeFlag,
		}
		if device.MetalLibrary != "" {
			suite.Depth = cmp.Or(depth, conformance.Sampled)
		}
		if device.Sim != nil {
			suite.EdgeGroupsOnly = device.RunEdgeGroupsOnly
		}
		conformance.Run(t, suite)
	})
}
