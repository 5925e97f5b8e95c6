package msl_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/msl"
	"github.com/ggmlcap/ggmlcap/routing"
)

func gatherOf(weights string) routing.Kernel {
	return routing.Kernel{Name: "gather_rows", Parameters: []routing.Parameter{{Name: "type", Value: weights}}}
}

func TestEveryWeightTypeHasADecoder(t *testing.T) {
	for _, weights := range ggml.WeightTypes() {
		_, err := msl.Assemble(gatherOf(weights.String()))
		require.NoError(t, err)
		assert.NotZero(t, msl.Run(weights), weights)
	}
	for _, kernel := range []routing.Kernel{gatherOf("I32"), gatherOf("Q9_9"), {Name: "gather_rows"}, {Name: "absent"}} {
		_, err := msl.Assemble(kernel)
		assert.ErrorContains(t, err, kernel.String())
	}
}

// A compiler's message is of use only if it names the real file and line.
func TestLineDirectivesLeadBackToTheFiles(t *testing.T) {
	source, err := msl.Assemble(gatherOf("Q4_K"))
	require.NoError(t, err)
	assert.NotContains(t, source.Text, `#include "`)

	directive := regexp.MustCompile(`^#line (\d+) "(.+)"$`)
	var original []string
	compared := 0
	for line := range strings.SplitSeq(source.Text, "\n") {
		if match := directive.FindStringSubmatch(line); match != nil {
			file, err := os.ReadFile(match[2])
			require.NoError(t, err)
			number, err := strconv.Atoi(match[1])
			require.NoError(t, err)
			original = strings.Split(string(file), "\n")[number-1:]
		} else if len(original) > 0 {
			require.Equal(t, strings.TrimPrefix(original[0], "#pragma once"), line)
			original, compared = original[1:], compared+1
		}
	}
	assert.Greater(t, compared, 200)
}
