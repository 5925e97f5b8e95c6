// Metalsim builds the stand-in for Metal that runs this project's host code and kernels on Linux:
//
//	go run ./tools/metalsim -o libmetalsim.so
//
// The library runs "metalsim compile" on each source that it is given. See docs/metalsim.md.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/google/renameio/v2"

	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/mslc"
	"github.com/ggmlcap/ggmlcap/tools/metalsim/internal/standin"
)

func main() {
	command, arguments := build, os.Args[1:]
	if len(arguments) > 0 && arguments[0] == "compile" {
		command, arguments = compile, arguments[1:]
	}
	if err := command(arguments); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func build(arguments []string) error {
	flags := flag.NewFlagSet("metalsim", flag.ExitOnError)
	output := flags.String("o", "", "write the library to `FILE`; without it, print the path of the cached one")
	arch := flags.String("arch", runtime.GOARCH, "the library's architecture: amd64 or arm64")
	if err := flags.Parse(arguments); err != nil || flags.NArg() > 0 {
		return errors.New("usage: metalsim [-o FILE] [-arch amd64|arm64], or metalsim compile < FILE.metal")
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	library, err := standin.Build(*arch, program)
	if err != nil {
		return err
	}
	if *output == "" {
		fmt.Println(library)
		return nil
	}
	contents, err := os.ReadFile(library)
	if err != nil {
		return err
	}
	// A process may have the old file mapped, so it is replaced, not overwritten.
	return renameio.WriteFile(*output, contents, 0o755)
}

// compile reads MSL from standard input, and prints the path of its shared object.
func compile(arguments []string) error {
	var options mslc.Options
	flags := flag.NewFlagSet("metalsim compile", flag.ExitOnError)
	flags.StringVar(&options.Arch, "arch", runtime.GOARCH, "the architecture to run on")
	flags.IntVar(&options.Version, "version", 310, "the language version, as in __METAL_VERSION__")
	flags.BoolVar(&options.FastMath, "fast-math", false, "reorder arithmetic")
	flags.BoolVar(&options.FastFunctions, "fast-functions", false, "default to the functions of metal::fast")
	flags.BoolVar(&options.Checked, "checked", false, "instrument with ASan and UBSan")
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	source, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	object, err := mslc.Compile(string(source), options)
	if err == nil {
		fmt.Print(object)
	}
	return err
}
