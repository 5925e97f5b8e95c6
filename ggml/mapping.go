package ggml

import (
	"errors"
	"os"
	"sync"
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// ErrClosed reports the use of a model after Close.
var ErrClosed = errors.New("the model file is closed")

// mapping is one whole file in memory. It is unmapped when its last hold is released.
type mapping struct {
	data mmap.MMap

	mutex sync.Mutex
	holds int
}

// mapFile returns a mapping with one hold.
func mapFile(path string) (*mapping, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := mmap.Map(file, mmap.RDONLY, 0)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	return &mapping{data: data, holds: 1}, nil
}

func (m *mapping) hold() (release func() error, err error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.holds == 0 {
		return nil, ErrClosed
	}
	m.holds++
	return sync.OnceValue(m.release), nil
}

func (m *mapping) release() error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.holds--; m.holds > 0 {
		return nil
	}
	data := m.data // Unmap clears its receiver, which contains reads without the lock
	return data.Unmap()
}

// contains guards against a caller who has put other memory in Blocks.Data.
func (m *mapping) contains(data []byte) bool {
	offset := uintptr(unsafe.Pointer(unsafe.SliceData(data))) - uintptr(unsafe.Pointer(unsafe.SliceData(m.data)))
	return offset < uintptr(len(m.data))
}
