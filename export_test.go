package ggmlcap

import "github.com/ggmlcap/ggmlcap/internal/backend"

// OpenOn opens a device on a test's own executor.
func OpenOn(executor backend.Device) (*Device, error) {
	return newDevice(executor, &Config{Backend: executor.Target().Backend}, "")
}
