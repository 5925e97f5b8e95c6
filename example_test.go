package ggmlcap_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"github.com/ggmlcap/ggmlcap"
	"github.com/ggmlcap/ggmlcap/ggml"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// Two ops, one wait: look up a token's embedding, and score it against the whole table.
func Example() {
	device := must(ggmlcap.Open(ggmlcap.Config{}))
	model := must(ggml.Open("testdata/golden/tiny-dense.gguf"))
	table := must(device.Load(must(model.Blocks("token_embd.weight"))))
	check(model.Close()) // the weights keep what they need

	vocabulary, width := table.Stack().Rows, table.Stack().Cols
	ids := must(ggmlcap.Upload(device, []uint32{42}))
	hidden, logits := must(device.Allocate(4*uint64(width))), must(device.Allocate(4*uint64(vocabulary)))

	stream := must(device.NewStream())
	check(stream.Gather(ggmlcap.Gather{Table: table, IDs: ids, Y: hidden, Tokens: 1}))
	check(stream.Dense(ggmlcap.Dense{W: table, X: hidden, Y: logits, Tokens: 1}))
	check(stream.Wait(context.Background()))

	scores := make([]float32, vocabulary)
	check(ggmlcap.Read(logits, scores))
	fmt.Println("nearest token:", slices.Index(scores, slices.Max(scores)))
	check(device.Close()) // and with it all the rest
	// Output: nearest token: 42
}

// A recording is replayed on new buffer contents. A bad id is reported by the wait.
func ExampleStream_Record() {
	device := must(ggmlcap.Open(ggmlcap.Config{}))
	model := must(ggml.Open("testdata/golden/tiny-dense.gguf"))
	table := must(device.Load(must(model.Blocks("token_embd.weight"))))
	ids, hidden := must(device.Allocate(4)), must(device.Allocate(4*uint64(table.Stack().Cols)))

	stream := must(device.NewStream())
	step := must(stream.Record(func() error {
		return stream.Gather(ggmlcap.Gather{Table: table, IDs: ids, Y: hidden, Tokens: 1})
	}))
	for _, token := range []uint32{7, 1000} {
		check(ggmlcap.Write(ids, []uint32{token}))
		check(step.Replay())
		fmt.Println(stream.Wait(context.Background()))
	}
	check(device.Close())
	check(model.Close())
	// Output:
	// <nil>
	// token 0 has an id past the end of the embedding table
}
