// Package msl holds the Metal kernels, and assembles the source text of each instantiation.
//
// Kernel k is the file k.metal. A numeric parameter such as rows=2 becomes "#define ROWS 2", and any other, such as
// element=f16, becomes "#define ELEMENT_F16". The parameter type also picks the decoder that format.h stands for.
// A kernel's buffers come first, in the order of its bindings, then its arguments; threadgroup memory is index 0.
package msl

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

//go:embed *.metal *.h formats/*.h
var files embed.FS

// Language versions, as MTLLanguageVersion spells them.
const (
	// Language24 is the newest that every macOS which runs Go understands.
	Language24 = 2<<16 | 4
	Language40 = 4 << 16
)

// Source is all that Metal needs to compile one kernel.
type Source struct {
	Text     string
	Function string
	Language uint32
	// Simdgroups says that the kernel asks for its SIMD-group's index, and so counts on groups of 32 lanes.
	Simdgroups bool
}

// Assemble returns the self-contained source of a kernel.
func Assemble(kernel routing.Kernel) (Source, error) {
	unit := assembly{included: map[string]bool{}}
	fmt.Fprintf(&unit.body, "#define ENTRY_POINT %s\n", kernel.Name)
	for _, parameter := range kernel.Parameters {
		if err := unit.define(parameter); err != nil {
			return Source{}, fmt.Errorf("%v: %w", kernel, err)
		}
	}
	if err := unit.include(kernel.Name + ".metal"); err != nil {
		return Source{}, fmt.Errorf("%v: %w", kernel, err)
	}
	source := Source{Text: unit.system.String() + unit.body.String(), Function: kernel.Name, Language: Language24}
	source.Simdgroups = strings.Contains(source.Text, "[[simdgroup_index_in_threadgroup]]")
	if unit.included["<metal_tensor>"] {
		source.Language = Language40
	}
	return source, nil
}

type assembly struct {
	// Apple's headers go first, out of the reach of our macros.
	system, body strings.Builder
	included     map[string]bool
	decoder      string
}

func (a *assembly) define(parameter routing.Parameter) error {
	name := strings.ToUpper(parameter.Name)
	if _, err := strconv.ParseUint(parameter.Value, 10, 32); err == nil {
		fmt.Fprintf(&a.body, "#define %s %s\n", name, parameter.Value)
		return nil
	}
	fmt.Fprintf(&a.body, "#define %s_%s\n", name, strings.ToUpper(parameter.Value))
	if parameter.Name != "type" {
		return nil
	}
	t, err := ggml.ParseType(parameter.Value)
	if err != nil {
		return err
	}
	a.decoder = "formats/" + strings.ToLower(t.String()) + ".h"
	defineFormat(&a.body, t)
	return nil
}

// include appends a file once, with the files that it includes in place.
func (a *assembly) include(name string) error {
	if name == "format.h" {
		name = a.decoder
	}
	if a.included[name] {
		return nil
	}
	a.included[name] = true
	if strings.HasPrefix(name, "<") {
		fmt.Fprintf(&a.system, "#include %s\n", name)
		return nil
	}
	text, err := files.ReadFile(name)
	if err != nil {
		return err
	}
	fmt.Fprintf(&a.body, "#line 1 %q\n", name)
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		switch {
		case strings.HasPrefix(line, "#include "):
			if err := a.include(strings.Trim(strings.Fields(line)[1], `"`)); err != nil {
				return err
			}
			fmt.Fprintf(&a.body, "#line %d %q\n", number+1, name)
		case strings.HasPrefix(line, "#pragma once"):
			a.body.WriteString("\n")
		default:
			a.body.WriteString(line)
		}
	}
	return nil
}

// Hash is the SHA-256 of all kernel sources, in hex.
var Hash = sync.OnceValue(func() string {
	hash := sha256.New()
	// Nothing in an embedded tree can fail to be read.
	_ = fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, _ error) error {
		text, _ := files.ReadFile(name)
		_, err := fmt.Fprintf(hash, "%s %d\n%s", name, len(text), text)
		return err
	})
	return hex.EncodeToString(hash.Sum(nil))
})
