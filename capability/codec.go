package capability

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// codec reads, writes and describes one JSON value of a request. Struct tags cannot say "required", "never
// null" or "these fields go with that tag", so the form is declared once with the constructors below.
type codec struct {
	read   func(*jsontext.Decoder, *Request) error
	write  func(*jsontext.Encoder, *Request) error
	schema func() schema
}

type schema = map[string]any

// member is one field of an object.
type member struct {
	name string
	codec
	// omit is set for an optional member, and says when it is neither written nor needed.
	omit func(*Request) bool
}

func required(name string, value codec) member { return member{name: name, codec: value} }

// formError is well-formed JSON that is not a request.
type formError struct {
	path    jsontext.Pointer
	problem string
}

func (e *formError) Error() string {
	if e.path == "" {
		return e.problem
	}
	return fmt.Sprintf("%s: %s", strings.ReplaceAll(string(e.path[1:]), "/", "."), e.problem)
}

func mismatch(decoder *jsontext.Decoder, want string, got jsontext.Value) error {
	return &formError{decoder.StackPointer(), fmt.Sprintf("want %s, got %.40s", want, strings.Join(strings.Fields(string(got)), " "))}
}

func integer[T uint32 | uint64](field func(*Request) *T) codec {
	limit := uint64(^T(0))
	return codec{
		read: func(decoder *jsontext.Decoder, request *Request) error {
			text, err := decoder.ReadValue()
			if err != nil {
				return err
			}
			value, err := strconv.ParseUint(string(text), 10, 64)
			if err != nil || value > limit {
				return mismatch(decoder, fmt.Sprintf("an integer from 0 to %d in plain digits", limit), text)
			}
			*field(request) = T(value)
			return nil
		},
		write: func(encoder *jsontext.Encoder, request *Request) error {
			return encoder.WriteToken(jsontext.Uint(uint64(*field(request))))
		},
		schema: func() schema { return schema{"type": "integer", "minimum": 0, "maximum": limit} },
	}
}

func boolean(field func(*Request) *bool) codec {
	return codec{
		read: func(decoder *jsontext.Decoder, request *Request) error {
			text, err := decoder.ReadValue()
			if err != nil {
				return err
			}
			kind := text.Kind()
			if kind != jsontext.KindTrue && kind != jsontext.KindFalse {
				return mismatch(decoder, "true or false", text)
			}
			*field(request) = kind == jsontext.KindTrue
			return nil
		},
		write: func(encoder *jsontext.Encoder, request *Request) error {
			return encoder.WriteToken(jsontext.Bool(*field(request)))
		},
		schema: func() schema { return schema{"type": "boolean"} },
	}
}

// unquote returns the text of a value that the decoder has checked, or nil if it is no string.
func unquote(value jsontext.Value) []byte {
	if value.Kind() != jsontext.KindString {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, value)
	return text
}

// choice is a string out of a list, kept as its index.
func choice(names []string, get func(*Request) int, set func(*Request, int)) codec {
	return codec{
		read: func(decoder *jsontext.Decoder, request *Request) error {
			value, err := decoder.ReadValue()
			if err != nil {
				return err
			}
			text := unquote(value)
			index := slices.IndexFunc(names, func(name string) bool { return name == string(text) })
			if index < 0 {
				return mismatch(decoder, "one of "+strings.Join(names, ", "), value)
			}
			set(request, index)
			return nil
		},
		write: func(encoder *jsontext.Encoder, request *Request) error {
			index := get(request)
			if index < 0 {
				return &formError{encoder.StackPointer(), "must be one of " + strings.Join(names, ", ")}
			}
			return encoder.WriteToken(jsontext.String(names[index]))
		},
		schema: func() schema { return schema{"enum": names} },
	}
}

func enum[T ~string](field func(*Request) *T, values ...T) codec {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = string(value)
	}
	return choice(names,
		func(request *Request) int { return slices.Index(values, *field(request)) },
		func(request *Request, index int) { *field(request) = values[index] })
}

// either is a boolean that is spelled as one of two strings.
func either(field func(*Request) *bool, whenFalse, whenTrue string) codec {
	return choice([]string{whenFalse, whenTrue},
		func(request *Request) int {
			if *field(request) {
				return 1
			}
			return 0
		},
		func(request *Request, index int) { *field(request) = index == 1 })
}
