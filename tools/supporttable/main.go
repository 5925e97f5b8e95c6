// Command supporttable writes the manual's table of types and kernels, by asking the planners.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
	"github.com/ggmlcap/ggmlcap/routing/cudaplan"
)

//go:generate go run . ../../docs/support.md

const side = 4096

const introduction = `# Supported types

<!-- Written by tools/supporttable. Do not edit. -->

These are the kernels that the planners choose for a dense product of 4096 by 4096 weights, at 1 token and at 512.
Each type also runs through every other entry point, on every backend. Metal and the CPU read weights in place, and
CUDA repacks them.

`

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: supporttable FILE")
	}
	table, err := table([]string{"metal-m4", "cuda-sm90", "cpu-neon"})
	if err == nil {
		err = os.WriteFile(os.Args[1], []byte(introduction+table), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func table(targets []string) (string, error) {
	heading := append([]string{"Type", "Bits a weight", "On CUDA"}, targets...)
	rows := [][]string{heading, slices.Repeat([]string{"---"}, len(heading))}
	for _, weights := range ggml.WeightTypes() {
		stack, err := ggml.NewStack(weights, 1, side, side)
		if err != nil {
			return "", err
		}
		row := []string{weights.String(), bitsAWeight(stack.Bytes()), bitsAWeight(cudaplan.Planner{}.ResidentBytes(nil, stack))}
		for _, name := range targets {
			target, err := capability.LoadTarget(name)
			if err != nil {
				return "", err
			}
			row = append(row, kernels(target, stack, 1)+"; "+kernels(target, stack, 512))
		}
		rows = append(rows, row)
	}
	var text strings.Builder
	for _, row := range rows {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(row, " | "))
	}
	return text.String(), nil
}

func bitsAWeight(bytes uint64) string { return fmt.Sprintf("%.2f", float64(8*bytes)/(side*side)) }

func kernels(target *routing.Target, stack ggml.Stack, tokens uint32) string {
	plan := capability.AnswerFor(capability.NewRequest(capability.Invoke(capability.DenseAuto, stack, tokens), stack.Type), target)
	if !plan.Executable {
		return "refused"
	}
	var names []string
	for _, launch := range plan.Device.Program.Launches {
		names = append(names, "`"+launch.Kernel.Name+"`")
	}
	return strings.Join(slices.Compact(names), ", ")
}
