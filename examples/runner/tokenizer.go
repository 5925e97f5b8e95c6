package main

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	parser "github.com/gpustack/gguf-parser-go"
	"github.com/pkoukk/tiktoken-go"
)

// wordPatterns cut text into words before merging, by tokenizer.ggml.pre.
var wordPatterns = map[string]string{
	"llama-bpe": `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
	"qwen2":     `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
	"smollm":    `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+`,
}

// The values of tokenizer.ggml.token_type.
const (
	normalToken  = 1
	controlToken = 3
	userToken    = 4
	byteToken    = 6
)

// tokenizer hands a GGUF vocabulary to tiktoken, which merges bytes into pieces in the order of their ranks.
type tokenizer struct {
	merger *tiktoken.Tiktoken
	// spelling holds the tokens of each rank, and texts the text of each token.
	spelling [][]uint32
	texts    []string
	ends     map[uint32]bool
	// first and prefix go before every prompt.
	first  []uint32
	prefix string
}

func loadTokenizer(path string) *tokenizer {
	metadata := must(parser.ParseGGUFFile(path)).Header.MetadataKV
	get := func(key string) parser.GGUFMetadataKV {
		entry, _ := metadata.Get("tokenizer.ggml." + key)
		return entry
	}
	kind, _ := get("model").Value.(string)
	words, _ := get("pre").Value.(string)
	isSentencePiece, pattern := kind == "llama", wordPatterns[words]
	require(isSentencePiece || kind == "gpt2" && pattern != "", "tokenizer %q with words by %q is not supported", kind, words)

	t := &tokenizer{texts: get("tokens").ValueArray().ValuesString(), ends: map[uint32]bool{}}
	types := parser.ValuesNumeric[int](get("token_type").ValueArray())
	ranks, specials := map[string]int{}, map[string]int{}
	rank := func(into map[string]int, text string, tokens ...uint32) {
		if _, ranked := into[text]; !ranked && text != "" {
			into[text], t.spelling = len(t.spelling), append(t.spelling, tokens)
		}
	}
	var pieces []uint32
	byteTokens := map[byte][]uint32{}
	for id, text := range t.texts {
		switch id := uint32(id); types[id] {
		case normalToken:
			pieces, t.texts[id] = append(pieces, id), strings.ReplaceAll(text, "▁", " ")
			if !isSentencePiece {
				t.texts[id] = unescapeBytes(text)
			}
		case byteToken:
			value := byte(must(strconv.ParseUint(strings.Trim(text, "<>"), 0, 8)))
			byteTokens[value], t.texts[id] = []uint32{id}, string([]byte{value})
		case controlToken, userToken:
			rank(specials, text, id)
			t.ends[id] = types[id] == controlToken
		}
	}
	if isSentencePiece {
		pattern, t.prefix = ` *[^ ]+| +`, " "
		scores := get("scores").ValueArray().ValuesFloat32()
		slices.SortStableFunc(pieces, func(a, b uint32) int { return cmp.Compare(scores[b], scores[a]) })
		// SentencePiece starts from characters, so their bytes must merge before anything else does.
		for _, id := range pieces {
			if text := t.texts[id]; utf8.RuneCountInString(text) == 1 {
				for end := 2; end < len(text); end++ {
					rank(ranks, text[:end], slices.Concat(byteTokens[text[0]], byteTokens[text[1]], byteTokens[text[2]])[:end]...)
				}
				rank(ranks, text, id)
			}
		}
	}
	for _, id := range pieces {
		rank(ranks, t.texts[id], id)
	}
	for value := range 256 {
		rank(ranks, string([]byte{byte(value)}), byteTokens[byte(value)]...)
	}
	if adds, stated := get("add_bos_token").Value.(bool); adds || !stated && (isSentencePiece || words == "llama-bpe") {
		t.first = []uint32{parser.ValueNumeric[uint32](get("bos_token_id"))}
	}
	allowed := map[string]any{}
	for text := range specials {
		allowed[text] = nil
	}
	require(len(specials) > 0, "the vocabulary has no token that ends a text")
	t.merger = tiktoken.NewTiktoken(must(tiktoken.NewCoreBPE(ranks, specials, pattern)), &tiktoken.Encoding{}, allowed)
	return t
}

// unescapeBytes undoes GPT-2's spelling of the bytes that do not print as the characters from U+0100 on.
func unescapeBytes(text string) string {
	var raw []byte
	for _, character := range text {
		switch escape := character - 0x100; {
		case escape < 0:
			raw = append(raw, byte(character))
		case escape <= ' ':
			raw = append(raw, byte(escape))
		case escape <= ' '+1+0xa0-0x7f:
			raw = append(raw, byte(escape-' '-1+0x7f))
		default:
			raw = append(raw, 0xad)
		}
	}
	return string(raw)
}

func (t *tokenizer) encode(text string) []uint32 {
	tokens := slices.Clone(t.first)
	if text == "" {
		return tokens
	}
	for _, rank := range t.merger.Encode(t.prefix+text, []string{"all"}, nil) {
		tokens = append(tokens, t.spelling[rank]...)
	}
	return tokens
}
