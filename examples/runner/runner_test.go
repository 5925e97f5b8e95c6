package main

import (
	"encoding/json/v2"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"gonum.org/v1/gonum/floats"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/internal/testdevice"
	"github.com/ggmlcap/ggmlcap/routing"
)

const golden = "../../testdata/golden/"

// goldenLogits are llama.cpp's, on the model's weights decoded to F32.
type goldenLogits struct {
	Tokens []uint32    `json:"tokens"`
	Logits [][]float64 `json:"logits_dequant"`
}

func readLogits(name string) (want goldenLogits) {
	check(json.Unmarshal(must(os.ReadFile(golden+name+".logits.json")), &want))
	return want
}

func failOn(tb testing.TB) {
	tb.Helper()
	fatal = tb.Fatal
}

func openModel(tb testing.TB, device *ggmlcap.Device, name string, context int) *model {
	tb.Helper()
	failOn(tb)
	file := must(ggml.Open(golden + name))
	defer func() { check(file.Close()) }()
	return loadModel(device, file, uint32(context))
}

func relativeError(got []float32, want []float64) float64 {
	wide := make([]float64, len(want))
	for i := range wide {
		wide[i] = float64(got[i])
	}
	return floats.Distance(wide, want, 2) / floats.Norm(want, 2)
}

func TestLogits(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, config testdevice.Device) {
		limit := 5e-3
		if config.Exact = config.Backend == routing.CPU; config.Exact {
			limit = 1e-4
		}
		device := config.Open(t)
		for name, logits := range map[string]string{
			"tiny-dense.gguf": "tiny-dense", "split/tiny-dense-00002-of-00003.gguf": "tiny-dense", "tiny-moe.gguf": "tiny-moe",
		} {
			t.Run(name, func(t *testing.T) {
				failOn(t)
				want := readLogits(logits)
				count := uint32(len(want.Tokens))
				s := openModel(t, device, name, int(count)).newSession(pass{count, count})
				judge := func(got []float32) (worst float64) {
					for position, row := range want.Logits {
						worst = math.Max(worst, relativeError(got[position*len(row):], row))
					}
					assert.Less(t, worst, limit)
					return worst
				}
				together := judge(s.score(t.Context(), want.Tokens, count))

				s.position = 0
				var oneByOne []float32
				for token := range slices.Chunk(want.Tokens, 1) {
					oneByOne = append(oneByOne, s.score(t.Context(), token, 1)...)
				}
				t.Logf("worst relative L2 error: %.2g together, %.2g one by one", together, judge(oneByOne))

				s.position = 0
				for position, token := range want.Tokens {
					assert.EqualValues(t, floats.MaxIdx(want.Logits[position]), s.feed(t.Context(), []uint32{token}, 1))
				}

				s.position = 0
				eight := s.score(t.Context(), want.Tokens[:8], 8)
				assert.True(t, slices.Equal(oneByOne[:len(eight)], eight), "8 tokens together must give the bits of 8 apart")
			})
		}
	})
}

// A context longer than the teams of attention are many, against the CPU's exact path.
func TestLongPrompt(t *testing.T) {
	logitsOn := func(t *testing.T, config testdevice.Device, count int) []float32 {
		tokens := make([]uint32, count)
		for i := range tokens {
			tokens[i] = uint32(i * i % 317)
		}
		m := openModel(t, config.Open(t), "tiny-dense.gguf", count)
		m.layers = m.layers[:1]
		return m.newSession(pass{uint32(count), 1}).score(t.Context(), tokens, 1)
	}
	testdevice.Each(t, func(t *testing.T, config testdevice.Device) {
		if config.Backend == routing.CPU {
			return
		}
		count := 300
		if config.MetalLibrary != "" {
			count = 70
		}
		var want []float64
		for _, logit := range logitsOn(t, testdevice.Device{Backend: routing.CPU, Exact: true}, count) {
			want = append(want, float64(logit))
		}
		assert.Less(t, relativeError(logitsOn(t, config, count), want), 5e-3)
	})
}

func TestDecodeStepAllocatesNothing(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, config testdevice.Device) {
		s, token := openModel(t, config.Open(t), "tiny-moe.gguf", 32).newSession(pass{1, 1}), []uint32{5}
		assert.Zero(t, testing.AllocsPerRun(24, func() { s.feed(t.Context(), token, 1) }))
	})
}

func TestGenerateAndScore(t *testing.T) {
	device := testdevice.Device{Backend: routing.CPU, Exact: true}.Open(t)
	failOn(t)
	want, words := readLogits("tiny-dense"), loadTokenizer(golden+"tiny-dense.gguf")
	var text strings.Builder
	generate(&text, openModel(t, device, "tiny-dense.gguf", len(want.Tokens)+1), words, want.Tokens)
	assert.Equal(t, words.texts[floats.MaxIdx(want.Logits[len(want.Tokens)-1])]+"\n", text.String())

	var loss float64
	for position := 6; position < 11; position++ {
		loss += floats.LogSumExp(want.Logits[position]) - want.Logits[position][want.Tokens[position+1]]
	}
	assert.InEpsilon(t, math.Exp(loss/5), perplexity(openModel(t, device, "tiny-dense.gguf", 12), nil, want.Tokens), 1e-4)
}

func TestTokensSpellTheText(t *testing.T) {
	failOn(t)
	words := loadTokenizer(golden + "tiny-dense.gguf")
	const text = "naïve  café,\n日本 🙂"
	var spelled string
	for _, token := range words.encode(text)[1:] {
		spelled += words.texts[token]
	}
	assert.Equal(t, " "+text, spelled)
	assert.Equal(t, "\x00 \x7f\xa0\xada\xe9", unescapeBytes("ĀĠġłŃaé"))
}
