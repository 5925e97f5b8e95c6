// Package metal runs planned launches on an Apple GPU.
package metal

import (
	"fmt"

	"github.com/ggmlcap/ggmlcap/internal/backend"
)

// Config says which Metal to open, and how.
type Config struct {
	// Library is a stand-in to load in place of the system's frameworks.
	Library string
	// Concurrent lets launches overlap, with barriers only where one depends on another.
	Concurrent bool
}

// Open opens the system's default GPU.
func Open(Config) (backend.Device, error) {
	return nil, fmt.Errorf("%w: Metal has no kernels", backend.ErrUnavailable)
}
