package cuda

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// The figures are sizeof and offsetof under cuda.h of CUDA 13.0.
func TestLaunchStructsMatchTheDriver(t *testing.T) {
	var config launchConfig
	require.Equal(t, []uintptr{56, 12, 24, 32, 40, 48}, []uintptr{
		unsafe.Sizeof(config), unsafe.Offsetof(config.block), unsafe.Offsetof(config.sharedBytes),
		unsafe.Offsetof(config.stream), unsafe.Offsetof(config.attributes), unsafe.Offsetof(config.attributeCount),
	})
	var attribute launchAttribute
	require.Equal(t, []uintptr{72, 8}, []uintptr{unsafe.Sizeof(attribute), unsafe.Offsetof(attribute.value)})
}
