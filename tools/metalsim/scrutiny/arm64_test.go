package scrutiny

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// Apple silicon passes an MTLSize by address and amd64 on the stack, so the host has a path for each.
func TestHostOnArm64(t *testing.T) {
	requireThorough(t)
	if runtime.GOARCH == "arm64" {
		t.Skip("all other tests already run on arm64")
	}
	output, err := goTest(t, []string{"GOARCH=arm64", "CGO_ENABLED=0"}, "-exec=qemu-aarch64 -L /usr/aarch64-linux-gnu", "-v",
		".", "-backend=metal", "-metal-concurrent", "-grid=whole", "-run=TestConformance/metal/(Golden|Recording)/Q4_K/dense_auto/m(1|5|11)$")
	require.NoError(t, err, output)
	require.Contains(t, output, "--- PASS: TestConformance/metal/Golden/Q4_K/dense_auto/m11")
}
