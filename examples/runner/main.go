// Runner continues a prompt with a llama, qwen2, qwen3 or qwen3moe model, choosing the likeliest token each time.
//
//	go run ./examples/runner MODEL.gguf "The capital of France is"
//
// It shows how to build on ggmlcap. Gathers, norms, products and experts are the engine's. Rotary embedding,
// attention and expert routing are the runner's own kernels, on the engine's stream and inside its recordings.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"slices"
	"time"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
)

// promptChunk is the most tokens of a prompt that go through the model at once.
const promptChunk = 512

// fatal ends the program, which has no use for going on after an error. Tests replace it.
var fatal = log.Fatal

func check(err error) {
	if err != nil {
		fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func require(holds bool, format string, args ...any) {
	if !holds {
		fatal(fmt.Sprintf(format, args...))
	}
}

func main() {
	var config ggmlcap.Config
	flag.StringVar((*string)(&config.Backend), "backend", "auto", "auto, metal, cuda or cpu")
	flag.StringVar(&config.MetalLibrary, "metal-lib", "", "a stand-in for Metal")
	flag.BoolVar(&config.Exact, "exact", false, "keep the CPU's activations in F32")
	count := flag.Uint("n", 128, "the most tokens to generate")
	window := flag.Uint("perplexity", 0, "do not generate: score the prompt in windows of this many tokens, as llama-perplexity does")
	flag.Parse()
	log.SetFlags(0)
	require(flag.NArg() == 2 && max(*count, *window) <= 1<<20, "usage: runner [flags] MODEL.gguf PROMPT (see -help)")

	file, words := must(ggml.Open(flag.Arg(0))), loadTokenizer(flag.Arg(0))
	prompt := words.encode(flag.Arg(1))
	require(len(prompt) > 0, "the prompt is empty")
	device := must(ggmlcap.Open(config))
	log.Print(device.Choice())
	if *window > 0 {
		fmt.Printf("perplexity %.4f\n", perplexity(loadModel(device, file, uint32(*window)), words.first, prompt))
	} else {
		generate(os.Stdout, loadModel(device, file, uint32(len(prompt))+uint32(*count)), words, prompt)
	}
	check(device.Close())
}

// generate fills the model's context, unless the text ends first.
func generate(output io.Writer, m *model, words *tokenizer, prompt []uint32) {
	s := m.newSession(pass{uint32(min(len(prompt), promptChunk)), 1})
	// Kernels are compiled now, so that the speeds below are those of a running model.
	s.prepare(pass{1, 1})
	for chunk := range slices.Chunk(prompt, promptChunk) {
		s.prepare(pass{uint32(len(chunk)), 1})
	}

	began, next := time.Now(), make([]uint32, 1)
	for chunk := range slices.Chunk(prompt, promptChunk) {
		next[0] = s.feed(context.Background(), chunk, 1)
	}
	promptTime := time.Since(began)
	for s.position < s.context && int(next[0]) < len(words.texts) && !words.ends[next[0]] {
		must(io.WriteString(output, words.texts[next[0]]))
		next[0] = s.feed(context.Background(), next, 1)
	}
	generated, decodeTime := int(s.position)-len(prompt), time.Since(began)-promptTime
	must(io.WriteString(output, "\n"))
	log.Printf("prompt: %d tokens, %.1f a second; decode: %d tokens, %.1f a second",
		len(prompt), float64(len(prompt))/promptTime.Seconds(), generated, float64(generated)/decodeTime.Seconds())
}

// perplexity scores the second half of each whole window of the text. Each window starts with first, if any.
func perplexity(m *model, first, text []uint32) float64 {
	window, scored := int(m.context), m.context-m.context/2
	require(window >= 4 && len(text) >= window, "a window needs at least 4 tokens, and at most the text's %d", len(text))
	s := m.newSession(pass{m.context, scored})
	var loss, count float64
	for ; len(text) >= window; text = text[window:] {
		s.position = 0
		logits := s.score(context.Background(), slices.Concat(first, text[len(first):window]), scored)
		for i, next := range text[window/2+1 : window] {
			row := logits[i*int(m.vocabulary):][:m.vocabulary]
			var total float64
			for _, logit := range row {
				total += math.Exp(float64(logit - row[next]))
			}
			loss, count = loss+math.Log(total), count+1
		}
	}
	return math.Exp(loss / count)
}
