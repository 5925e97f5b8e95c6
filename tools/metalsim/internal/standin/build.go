// Package standin builds the library that plays libobjc, Foundation and Metal on Linux.
package standin

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/cache"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/clang"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/mslc"
)

//go:embed src
var sources embed.FS

// Build returns the cached library for a GOARCH. The library carries a copy of program,
// the metalsim command, and runs it to compile MSL.
func Build(arch, program string) (string, error) {
	compiler, err := clang.Find(arch)
	if err != nil {
		return "", err
	}
	executable, err := os.ReadFile(program)
	if err != nil {
		return "", err
	}
	const name = "libmetalsim.so"
	key := cache.Key(compiler.Identity, string(executable))
	folder, err := cache.Folder("library", key, func(folder string) error {
		headers, _, err := cache.Files("headers", mslc.Headers)
		if err != nil {
			return err
		}
		root, _, err := cache.Files("runtime", sources)
		if err != nil {
			return err
		}
		_, err = compiler.Run(oneUnit(), "-std=c++23", "-O2", "-g1", "-Wall", "-Wextra", "-Werror", "-Wno-unused-value",
			"-fPIC", "-fvisibility=hidden", "-ftls-model=initial-exec", "-fno-exceptions", "-ffp-contract=off",
			"-I", filepath.Join(root, "src"), "-I", filepath.Join(headers, "shim"),
			"-DMETALSIM_PROGRAM="+strconv.Quote(program), "-DMETALSIM_ARCH="+strconv.Quote(arch),
			"-x", "c++", "-", "-shared", "-fuse-ld=lld", "-Wl,-Bsymbolic,-z,nodelete,-z,defs", "-o", filepath.Join(folder, name))
		if err != nil {
			return err
		}
		return cache.Trim()
	})
	return filepath.Join(folder, name), err
}

// oneUnit includes every source, so that the standard library's headers are parsed once.
func oneUnit() string {
	names, _ := fs.Glob(sources, "src/*/*.cpp") // the pattern is well formed
	var unit strings.Builder
	for _, name := range names {
		fmt.Fprintf(&unit, "#include %q\n", strings.TrimPrefix(name, "src/"))
	}
	return unit.String()
}
