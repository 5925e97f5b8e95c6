// Package clang runs the one compiler that builds the stand-in and its kernels.
package clang

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
)

// The library shim leans on the details of this version's OpenCL dialect.
const program = "clang++-19"

// ErrMissing says that this machine cannot build the stand-in.
var ErrMissing = errors.New("the Metal stand-in needs Linux with the packages clang-19, lld-19 and libstdc++-12-dev")

var targets = map[string][]string{
	"amd64": {"--target=x86_64-linux-gnu", "-mavx2", "-mf16c", "-mfma"},
	// Metal's char is signed.
	"arm64": {"--target=aarch64-linux-gnu", "-fsigned-char", "-mno-outline-atomics"},
}

// Compiler is clang, set to one architecture.
type Compiler struct {
	path   string
	target []string
	// Identity changes whenever the compiler's output may.
	Identity string
}

// Find returns the compiler for a GOARCH.
func Find(arch string) (*Compiler, error) {
	target, known := targets[arch]
	if !known {
		return nil, fmt.Errorf("unknown architecture %q: use amd64 or arm64", arch)
	}
	path, err := exec.LookPath(program)
	if err != nil || runtime.GOOS != "linux" {
		return nil, ErrMissing
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return &Compiler{path, target, fmt.Sprint(target, info.Size(), info.ModTime().Unix())}, nil
}

// Run gives clang input on standard input and returns its standard output. An error holds its diagnostics.
func (c *Compiler) Run(input string, arguments ...string) ([]byte, error) {
	var diagnostics bytes.Buffer
	command := exec.Command(c.path, append(arguments[:len(arguments):len(arguments)], c.target...)...)
	command.Stdin, command.Stderr = strings.NewReader(input), &diagnostics
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%sclang: %w", &diagnostics, err)
	}
	return output, nil
}
