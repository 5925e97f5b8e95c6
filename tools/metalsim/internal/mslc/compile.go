// Package mslc compiles Metal Shading Language to a shared object that the stand-in can run.
package mslc

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/cache"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/clang"
)

// Headers holds what the preprocessor includes and the shim of Metal's library.
//
//go:embed include shim
var Headers embed.FS

// The package's own code is part of each key, so that a source is judged again when a rule changes.
//
//go:embed *.go
var rules embed.FS

const objectName = "kernels.so"

// Compile returns the path of the shared object for a source. An error holds the diagnostics.
func Compile(source string, options Options) (string, error) {
	tools, err := newToolchain(options)
	if err != nil {
		return "", err
	}
	// The inner entries go by the preprocessed text, so they outlast an edit to a comment or to a branch not taken.
	folder, err := cache.Folder("source", cache.Key(tools.rulesKey, tools.settingKey, fmt.Sprint(options), source), func(folder string) error {
		translated, err := tools.judge(source)
		if err != nil {
			return err
		}
		object, err := cache.Folder("object", cache.Key(tools.settingKey, translated), func(folder string) error {
			_, err := tools.run(translated, "-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,--threads=1", "-o", filepath.Join(folder, objectName))
			return err
		})
		if err != nil {
			return err
		}
		return os.Link(filepath.Join(object, objectName), filepath.Join(folder, objectName))
	})
	return filepath.Join(folder, objectName), err
}

// Check refuses what Compile refuses, and generates no code.
func Check(source string, options Options) error {
	tools, err := newToolchain(options)
	if err != nil {
		return err
	}
	_, err = cache.Folder("checked", cache.Key(tools.rulesKey, tools.settingKey, fmt.Sprint(options), source), func(string) error {
		_, err := tools.judge(source)
		return err
	})
	return err
}

type toolchain struct {
	compiler *clang.Compiler
	options  Options
	headers  string
	// rulesKey stands for all that decides a verdict, and settingKey for all that decides the code.
	rulesKey, settingKey string
}

func newToolchain(options Options) (*toolchain, error) {
	compiler, err := clang.Find(options.Arch)
	if err != nil {
		return nil, err
	}
	headers, headersKey, err := cache.Files("headers", Headers)
	if err != nil {
		return nil, err
	}
	rulesKey, err := cache.KeyOfFiles(rules)
	return &toolchain{
		compiler, options, headers,
		cache.Key(rulesKey, headersKey), cache.Key(compiler.Identity, headersKey, fmt.Sprint(options.flags())),
	}, err
}

// run gives clang a translated source, after the precompiled shim.
func (t *toolchain) run(translated string, action ...string) ([]byte, error) {
	const name = "prelude.pch"
	shim, err := cache.Folder("shim", t.settingKey, func(folder string) error {
		_, err := t.compiler.Run("", append(t.options.flags(), "-fsyntax-only", "-fpch-instantiate-templates",
			"-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp", "-Xclang", "-o", "-Xclang", filepath.Join(folder, name),
			filepath.Join(t.headers, "shim", "prelude.h"))...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return t.compiler.Run(translated, append(append(t.options.flags(), "-include-pch", filepath.Join(shim, name), "-"), action...)...)
}

// judge applies all rules to a source, and returns it in the shim's dialect.
func (t *toolchain) judge(source string) (string, error) {
	preprocessed, err := t.compiler.Run("#line 1 \"program_source\"\n"+source, "-E", "-x", "c++", "-undef", "-nostdinc", "-Werror",
		"-I", filepath.Join(t.headers, "include"), fmt.Sprint("-D__METAL_VERSION__=", t.options.Version), "-D__METAL__", "-")
	if err != nil {
		return "", err
	}
	translated, all, err := translate(preprocessed, t.options.Version)
	if err != nil {
		return "", err
	}
	_, err = cache.Folder("verdict", cache.Key(t.rulesKey, translated), func(string) error {
		tree, err := t.run(translated, "-fsyntax-only", "-Xclang", "-ast-dump=json")
		if err != nil {
			return err
		}
		return checkTree(tree, all)
	})
	return translated, err
}

// translate turns preprocessed MSL into the shim's dialect, in which the tokens keep their offsets.
func translate(source []byte, version int) (string, tokens, error) {
	all := tokenize(string(source))
	if err := checkWords(all, version); err != nil {
		return "", nil, err
	}
	kernels, err := takeKernels(all, source)
	if err != nil {
		return "", nil, err
	}
	return string(source) + entryPoints(kernels, all), all, nil
}
