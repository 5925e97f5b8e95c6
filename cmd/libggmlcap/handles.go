package main

// #include "bridge.h"
import "C"

import (
	"errors"
	"sync"

	"github.com/ggmlcap/ggmlcap"
)

// handles maps the ids that C holds to their objects. An id is never used twice, so a stale one finds nothing.
var handles = struct {
	sync.RWMutex
	entries map[C.uint64_t]entry
	last    C.uint64_t
}{entries: map[C.uint64_t]entry{}}

type entry struct {
	object any
	// owner is the id whose closing takes this one with it, or 0.
	owner C.uint64_t
}

func register(object any, owner C.uint64_t) C.uint64_t {
	handles.Lock()
	defer handles.Unlock()
	handles.last++
	handles.entries[handles.last] = entry{object, owner}
	return handles.last
}

func lookup[T any](id C.uint64_t, kind string) T {
	handles.RLock()
	found := handles.entries[id]
	handles.RUnlock()
	object, ok := found.object.(T)
	switch {
	case ok:
	case id != 0 && found.object == nil:
		fail(ggmlcap.ErrClosed, "the %s handle is stale", kind)
	default:
		fail(ggmlcap.ErrInvalid, "the %s handle is zeroed, or of another kind", kind)
	}
	return object
}

func forget(id C.uint64_t) {
	handles.Lock()
	defer handles.Unlock()
	delete(handles.entries, id)
}

// forgetOwned drops the handles that went with id.
func forgetOwned(id C.uint64_t) {
	handles.Lock()
	defer handles.Unlock()
	for owners := []C.uint64_t{id}; len(owners) > 0; owners = owners[1:] {
		for owned, found := range handles.entries {
			if found.owner != owners[0] {
				continue
			}
			if _, isStream := found.object.(*ggmlcap.Stream); isStream {
				owners = append(owners, owned)
			}
			delete(handles.entries, owned)
		}
	}
}

// closeHandle drops the handle even if closing reports an error, unless that error leaves the object open.
func closeHandle[T interface{ Close() error }](id C.uint64_t, kind string) {
	object := lookup[T](id, kind)
	err := object.Close()
	if !errors.Is(err, ggmlcap.ErrBusy) {
		forget(id)
		switch any(object).(type) {
		case *ggmlcap.Device, *ggmlcap.Stream:
			forgetOwned(id)
		}
	}
	check(err)
}

func deviceOf(handle C.ggmlcap_device) *ggmlcap.Device {
	return lookup[*ggmlcap.Device](handle.id, "device")
}
func streamOf(handle C.ggmlcap_stream) *ggmlcap.Stream {
	return lookup[*ggmlcap.Stream](handle.id, "stream")
}

// weightsOf and bufferOf take a zeroed handle as an absent operand, which the engine then judges.
func weightsOf(handle C.ggmlcap_weights) *ggmlcap.Weights {
	if handle.id == 0 {
		return nil
	}
	return lookup[*ggmlcap.Weights](handle.id, "weights")
}

func bufferOf(handle C.ggmlcap_buffer) ggmlcap.Buffer {
	if handle.id == 0 {
		return ggmlcap.Buffer{}
	}
	return must(lookup[ggmlcap.Buffer](handle.id, "buffer").View(uint64(handle.offset), uint64(handle.size)))
}
