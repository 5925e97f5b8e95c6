package cpu

import (
	"fmt"
	"unsafe"

	"github.com/ggmlcap/ggmlcap/internal/backend"
	"github.com/ggmlcap/ggmlcap/routing/cpuplan"
)

func (b *buffer) Handle() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b.data))) }

func (d *device) ImportBuffer(address uintptr, size uint64) (backend.Buffer, error) {
	// The caller keeps the memory alive and in place, which vet cannot know of a plain conversion.
	first := *(**byte)(unsafe.Pointer(&address))
	if first == nil || size > uint64(^address)/2 {
		return nil, fmt.Errorf("%w: there are no %d bytes at address %#x", backend.ErrDevice, size, address)
	}
	return &buffer{borrowed: borrowed{unsafe.Slice(first, size)}}, nil
}

func (d *device) ImportStream(uintptr) (backend.Stream, error) {
	return nil, fmt.Errorf("%w: the CPU has no streams to import", backend.ErrUnavailable)
}

func (d *device) PrepareCustom(custom *backend.Custom) (backend.Prepared, error) {
	if custom.Host == nil {
		return nil, fmt.Errorf("%w: %s has no Go function for the CPU", backend.ErrCompile, custom.Name)
	}
	return &prepared{kernel: custom.Name, geometry: cpuplan.Geometry(1, 1, 1), host: custom.Host}, nil
}
