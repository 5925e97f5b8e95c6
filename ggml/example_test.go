package ggml_test

import (
	"fmt"
	"log"

	"github.com/ggmlcap/ggmlcap/ggml"
)

func ExampleOpen() {
	model, err := ggml.Open("../testdata/golden/blocks.gguf")
	if err != nil {
		log.Fatal(err)
	}
	blocks, err := model.Blocks("Q4_K.w")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(blocks.Type, blocks.Rows, blocks.Cols, len(blocks.Row(0, 0)))
	if err := model.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: Q4_K 13 768 432
}
