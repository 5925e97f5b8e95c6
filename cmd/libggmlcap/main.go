// Libggmlcap is the C library. Its interface is ggmlcap.h, and the Makefile beside it builds and installs it.
package main

// #cgo CFLAGS: -std=gnu23
// #include "bridge.h"
import "C"

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"unsafe"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/experts"
	"github.com/ggmlcap/ggmlcap/routing"
)

func main() {}

// failure ends a call. It is raised by check and caught by guard, which keeps each export a straight line.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// guard is deferred by every export, so that no panic reaches C.
func guard(status *C.ggmlcap_status) {
	caught := recover()
	if caught == nil {
		return
	}
	*status = C.GGMLCAP_INTERNAL
	if failed, ok := caught.(failure); ok {
		*status = statusOf(failed.error)
	}
	message := fmt.Sprint(caught)
	C.bridge_set_error((*C.char)(unsafe.Pointer(unsafe.StringData(message))), C.size_t(len(message)))
}

// callerFailure is the status that a caller's own function returned.
type callerFailure struct {
	status  C.ggmlcap_status
	message string
}

func (f callerFailure) Error() string { return f.message }

func statusOf(err error) C.ggmlcap_status {
	if failed, ok := errors.AsType[callerFailure](err); ok {
		return failed.status
	}
	// A wait may have several errors, so the gravest come first.
	for _, kind := range []struct {
		err    error
		status C.ggmlcap_status
	}{
		{ggmlcap.ErrDevice, C.GGMLCAP_DEVICE},
		{ggmlcap.ErrOutOfMemory, C.GGMLCAP_OUT_OF_MEMORY},
		{ggmlcap.ErrCompile, C.GGMLCAP_COMPILE},
		{ggmlcap.ErrUnavailable, C.GGMLCAP_UNAVAILABLE},
		{ggmlcap.ErrBusy, C.GGMLCAP_BUSY},
		{ggmlcap.ErrClosed, C.GGMLCAP_CLOSED},
		{errDiffers, C.GGMLCAP_DIFFERS},
	} {
		if errors.Is(err, kind.err) {
			return kind.status
		}
	}
	switch {
	case errors.As(err, new(*experts.IDError)):
		return C.GGMLCAP_BAD_ID
	case errors.As(err, new(*routing.Refusal)):
		return C.GGMLCAP_REFUSED
	default:
		return C.GGMLCAP_INVALID
	}
}

func fail(kind error, format string, args ...any) {
	check(fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...)))
}

// need refuses a NULL argument.
func need[T any](pointer *T, name string) *T {
	if pointer == nil {
		fail(ggmlcap.ErrInvalid, "%s is NULL", name)
	}
	return pointer
}

func text(pointer *C.char, name string) string { return C.GoString(need(pointer, name)) }

// slice views a caller's array, which may be NULL if it is empty.
func slice[T any](pointer *T, count C.size_t, name string) []T {
	const maxCount = 1 << 47
	if count > maxCount {
		fail(ggmlcap.ErrInvalid, "%s has %d elements", name, count)
	}
	if count > 0 {
		need(pointer, name)
	}
	return unsafe.Slice(pointer, count)
}

func giveJSON(value any, output **C.char) {
	giveText(string(must(json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true)))), need(output, "json"))
}

func giveText(value string, output **C.char) {
	givePointer(unsafe.Pointer(C.CString(value)), unsafe.Pointer(output))
}

// givePointer stores a number, because the collector inspects a pointer that is overwritten, and C's may be garbage.
func givePointer(pointer, output unsafe.Pointer) { *(*uintptr)(output) = uintptr(pointer) }
