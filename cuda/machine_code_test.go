package cuda

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

var (
	// instructionLine takes the opcode and the operands, without the address and any predicate.
	instructionLine = regexp.MustCompile(`(?m)^\s+/\*[0-9a-f]{4}\*/\s+(?:@\S+\s+)?(.*?)\s*;`)
	bulkCopySource  = regexp.MustCompile(`^(?:UBLKCP\S* \[\w+\],|UBLKPF\S*) \[(\w+)\]`)
	wideResult      = regexp.MustCompile(`^\S*\.(?:WIDE|64)|^\S+ \w+, U?P\d`) // or one with a carry
)

func disassemble(t *testing.T, cubin []byte) (instructions []string) {
	t.Helper()
	if _, err := exec.LookPath("nvdisasm"); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), "kernel.cubin")
	require.NoError(t, os.WriteFile(path, cubin, 0o600))
	text, err := exec.CommandContext(t.Context(), "nvdisasm", "--print-code", path).Output()
	require.NoError(t, err)
	for _, match := range instructionLine.FindAllStringSubmatch(string(text), -1) {
		instructions = append(instructions, strings.ReplaceAll(match[1], ".reuse", ""))
	}
	return instructions
}

// origin returns the last arithmetic that led to a register, looking through moves and masks.
func origin(instructions []string, register string) string {
	for _, instruction := range slices.Backward(instructions) {
		words := strings.Fields(strings.ReplaceAll(instruction, ",", ""))
		if len(words) == 4 && strings.HasPrefix(words[0], "R2UR") {
			words = slices.Delete(words, 1, 2) // a predicate that it sets
		}
		switch {
		case len(words) < 3 || words[1] != register:
		case strings.Contains(words[0], "LOP3"):
			register = words[2]
		case strings.Contains(words[0], "MOV") || strings.HasPrefix(words[0], "R2UR"):
			register = words[len(words)-1]
		default:
			return instruction
		}
	}
	return "nothing"
}

// ptxas can work out a bulk copy's address in 32 bits, which crashes the GPU. Sizes that are powers of two provoke it.
func TestBulkCopiesHaveWholeAddresses(t *testing.T) {
	compiler := compilerOrSkip(t)
	for _, warpgroups := range []uint32{1, 2} {
		for _, tokens := range []uint32{1, 16, 200} {
			t.Run(fmt.Sprintf("%d warpgroups, %d tokens", warpgroups, tokens), func(t *testing.T) {
				t.Parallel()
				target, err := capability.LoadTarget("cuda-sm90")
				require.NoError(t, err)
				target.Tuned = map[string]uint32{"tile_warpgroups": warpgroups}
				for _, weights := range []ggml.Type{ggml.F16, ggml.F32} {
					requireWholeAddresses(t, compiler, launchesOn(t, target, capability.DenseAuto, weights, tokens))
				}
			})
		}
	}
}

func requireWholeAddresses(t *testing.T, compiler *nvrtc, launches []routing.Launch) {
	t.Helper()
	copies := 0
	for _, launch := range launches {
		instructions := disassemble(t, cubinOf(t, compiler, &launch, hopper))
		for i, instruction := range instructions {
			if source := bulkCopySource.FindStringSubmatch(instruction); source != nil {
				copies++
				require.Regexp(t, wideResult, origin(instructions[:i], source[1]), "%v: %s", launch.Kernel, instruction)
			}
		}
	}
	require.Positive(t, copies, "%v", launches[0].Kernel)
}
