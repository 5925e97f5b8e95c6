// Kernels writes the source of every Metal kernel instantiation, for Apple's compiler to judge:
//
//	go run ./tools/metalsim/kernels FOLDER
//
// Each goes in a subfolder named for its language version, as the option -std spells it.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/ggmlcap/ggmlcap/msl"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: kernels FOLDER")
	}
	if err := writeSources(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func writeSources(root string) error {
	fileName := strings.NewReplacer("<", ".", ",", ".", "=", "-", ">", "")
	for _, launch := range census() {
		source, err := msl.Assemble(launch.Kernel)
		if err != nil {
			return err
		}
		folder := filepath.Join(root, standard(source.Language))
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(folder, fileName.Replace(launch.Kernel.String())+".metal"), []byte(source.Text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// standard spells an MTLLanguageVersion for -std. Versions before 3.0 are named by platform.
func standard(language uint32) string {
	major, minor := language>>16, language&0xffff
	if major < 3 {
		return fmt.Sprintf("macos-metal%d.%d", major, minor)
	}
	return fmt.Sprintf("metal%d.%d", major, minor)
}
