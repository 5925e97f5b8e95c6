package simtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/clang"
	// The import ties the cached results of a test to the stand-in's sources.
	_ "github.com/ggmlcap/ggmlcap/tools/metalsim/internal/standin"
)

// library is the loaded stand-in, and its exported controls.
type library struct {
	path           string
	configure      func(list string)
	inject         func(site, pattern string, after, times int64)
	heal           func()
	takeViolations func() string
	takeCounters   func() string
	takeLoads      func(contents []byte, length uint64, counts []uint32) bool
	liveObjects    func() string
	signature      func(source string, language int32) string
}

var load = sync.OnceValues(func() (*library, error) {
	if _, err := clang.Find(runtime.GOARCH); err != nil {
		return nil, err
	}
	// The test may be running under an emulator; the go command is the machine's own.
	command := exec.Command("go", "run", "-trimpath", "github.com/ggmlcap/ggmlcap/tools/metalsim", "-arch", runtime.GOARCH)
	command.Env = append(os.Environ(), "GOARCH=", "GOFLAGS=", "CGO_ENABLED=0")
	var messages strings.Builder
	command.Stderr = &messages
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("building the Metal stand-in: %w\n%s", err, &messages)
	}
	loaded := &library{path: strings.TrimSpace(string(output))}
	handle, err := purego.Dlopen(loaded.path, purego.RTLD_NOW)
	if err != nil {
		return nil, err
	}
	for name, function := range map[string]any{
		"configure": &loaded.configure, "inject": &loaded.inject, "heal": &loaded.heal,
		"take_violations": &loaded.takeViolations, "take_counters": &loaded.takeCounters, "take_loads": &loaded.takeLoads,
		"live_objects": &loaded.liveObjects, "signature": &loaded.signature,
	} {
		purego.RegisterLibFunc(function, handle, "metalsim_"+name)
	}
	return loaded, nil
})

// Path returns the stand-in's file, which is built on first use. It suits a test that starts another
// process; there a broken rule aborts. Without clang the test is skipped, or fails in CI on Linux.
func Path(tb testing.TB) string {
	tb.Helper()
	return mustLoad(tb).path
}

func mustLoad(tb testing.TB) *library {
	tb.Helper()
	loaded, err := load()
	if errors.Is(err, clang.ErrMissing) && (os.Getenv("CI") != "true" || runtime.GOOS != "linux") {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return loaded
}
