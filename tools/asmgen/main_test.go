package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const kernelFolder = "../../cpu/internal/kernel"

func TestGeneratedFilesAreCurrent(t *testing.T) {
	files, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(kernelFolder, name)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is out of date: run go generate ./cpu/...", name)
		}
	}
}

// Each word that the encoder made must mean to LLVM what its comment says.
func TestLLVMReadsTheArmWordsAsTheyWereMeant(t *testing.T) {
	disassembler, err := exec.LookPath("llvm-mc-19")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("llvm-mc-19 is not installed")
	} else if err != nil {
		t.Fatal(err)
	}
	assembly, err := os.ReadFile(filepath.Join(kernelFolder, "gen_neon_arm64.s"))
	if err != nil {
		t.Fatal(err)
	}
	words := regexp.MustCompile(`WORD \$(\w+) // (.*)`).FindAllStringSubmatch(string(assembly), -1)
	var input bytes.Buffer
	for _, match := range words {
		word, err := strconv.ParseUint(match[1], 0, 32)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintln(&input, byte(word), byte(word>>8), byte(word>>16), byte(word>>24))
	}
	command := exec.CommandContext(t.Context(), disassembler, "--disassemble", "--triple=aarch64", "--mattr=+dotprod", "-M", "no-aliases")
	command.Stdin, command.Stderr = &input, os.Stderr
	output, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(strings.TrimPrefix(string(output), "\t.text")), "\n")
	if len(lines) != len(words) {
		t.Fatalf("%d words gave %d instructions", len(words), len(lines))
	}
	for i, line := range lines {
		if got := strings.Join(strings.Fields(line), " "); got != words[i][2] {
			t.Fatalf("%s was meant as %q, but is %q", words[i][1], words[i][2], got)
		}
	}
}
