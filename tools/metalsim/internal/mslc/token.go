package mslc

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/scanner"
)

// A token is a word, a literal or one character of preprocessed source.
type token struct {
	text   string
	kind   rune
	offset int
	file   string
	line   int
}

func (t token) end() int { return t.offset + len(t.text) }

func (t token) errorf(format string, arguments ...any) error {
	return fmt.Errorf("%s:%d: error: %s", t.file, t.line, fmt.Sprintf(format, arguments...))
}

type tokens []token

// tokenize splits the preprocessor's output, whose line markers give each token its place.
func tokenize(source string) tokens {
	var (
		all    tokens
		lexer  scanner.Scanner
		file   string
		number int
		offset int
	)
	for line := range strings.Lines(source) {
		if fields := strings.SplitN(line, `"`, 3); len(fields) == 3 && strings.HasPrefix(line, "# ") {
			file = fields[1]
			number, _ = strconv.Atoi(strings.Trim(fields[0], "# "))
			number--
		} else if trimmed := strings.TrimSpace(line); trimmed != "" && trimmed[0] != '#' {
			lexer.Init(strings.NewReader(line))
			// C++ has literals that Go lacks; clang judges them.
			lexer.Error = func(*scanner.Scanner, string) {}
			for kind := lexer.Scan(); kind != scanner.EOF; kind = lexer.Scan() {
				all = append(all, token{lexer.TokenText(), kind, offset + lexer.Offset, file, number})
			}
		}
		number++
		offset += len(line)
	}
	return all
}

// startsWith reports whether the tokens from index on are spelled as given.
func (ts tokens) startsWith(index int, spellings ...string) bool {
	return index >= 0 && index+len(spellings) <= len(ts) &&
		slices.EqualFunc(ts[index:index+len(spellings)], spellings, func(t token, text string) bool { return t.text == text })
}

// closing returns the index of the bracket that closes the one at open, or the last index.
func (ts tokens) closing(open int) int {
	depth := 0
	for i := open; i < len(ts); i++ {
		switch ts[i].kind {
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return len(ts) - 1
}

// split cuts a declaration list at each separator outside brackets and template arguments.
func (ts tokens) split(separator rune) []tokens {
	var parts []tokens
	start, angles := 0, 0
	for i := 0; i < len(ts); i++ {
		switch kind := ts[i].kind; {
		case kind == '(' || kind == '[' || kind == '{':
			i = ts.closing(i)
		case kind == '<':
			angles++
		case kind == '>':
			angles--
		case kind == separator && angles == 0:
			parts, start = append(parts, ts[start:i]), i+1
		}
	}
	if start < len(ts) {
		parts = append(parts, ts[start:])
	}
	return parts
}

// String spells the tokens on one line, apart where they stood apart.
func (ts tokens) String() string {
	var text strings.Builder
	for i, t := range ts {
		if i > 0 && ts[i-1].end() != t.offset {
			text.WriteByte(' ')
		}
		text.WriteString(t.text)
	}
	return text.String()
}

// blank overwrites the tokens in source, so that all else keeps its line and column.
func (ts tokens) blank(source []byte) {
	for _, t := range ts {
		copy(source[t.offset:], strings.Repeat(" ", len(t.text)))
	}
}
