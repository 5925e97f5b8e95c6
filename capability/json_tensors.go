package capability

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strconv"

	"github.com/ggmlcap/ggmlcap/ggml"
	"github.com/ggmlcap/ggmlcap/routing"
)

// tensorFields lists the members of an invocation without weights. Attributes are left out at their defaults.
func tensorFields(entrypoint Entrypoint) members {
	defaults := NewTensorRequest(entrypoint)
	if entrypoint.IsGemm() {
		return members{
			tensorMember(routing.A, true), tensorMember(routing.B, true), tensorMember(routing.C, false), tensorMember(routing.Bias, false),
			attribute("alpha", &defaults, float, func(r *Request) *float32 { return &r.Invocation.Gemm.Alpha }),
			attribute("beta", &defaults, float, func(r *Request) *float32 { return &r.Invocation.Gemm.Beta }),
			option("trans_a", func(r *Request) *bool { return &r.Invocation.Gemm.TransA }),
			option("trans_b", func(r *Request) *bool { return &r.Invocation.Gemm.TransB }),
			attribute("activation", &defaults, activation, func(r *Request) *routing.Activation { return &r.Invocation.Gemm.Activation }),
		}
	}
	fields := members{tensorMember(routing.X, true), tensorMember(routing.Scale, true), tensorMember(routing.Shift, false)}
	if entrypoint.AddsSkip() {
		fields = append(fields, tensorMember(routing.Skip, true), tensorMember(routing.Bias, false),
			option("sum", func(r *Request) *bool { return &r.Invocation.Norm.Sum }))
	}
	return append(fields,
		attribute("axis", &defaults, signed, func(r *Request) *int32 { return &r.Invocation.Norm.Axis }),
		attribute("epsilon", &defaults, float, func(r *Request) *float32 { return &r.Invocation.Norm.Epsilon }),
		option("mean", func(r *Request) *bool { return &r.Invocation.Norm.Mean }),
		option("inv_std", func(r *Request) *bool { return &r.Invocation.Norm.InvStd }))
}

// withDefaults has the tag of an invocation set the defaults that its other members override.
func withDefaults(tag codec) codec {
	readName := tag.read
	tag.read = func(decoder *jsontext.Decoder, request *Request) error {
		err := readName(decoder, request)
		request.Invocation.setDefaults()
		return err
	}
	return tag
}

// forWeights is a member that only the entry points that read weights need.
func forWeights(name string, value codec) member {
	return member{name, value, func(r *Request) bool { return !r.Invocation.Entrypoint.ReadsWeights() }}
}

// requestSchema says which requests need the members made by forWeights.
func requestSchema() schema {
	form := requestForm.schema()
	entrypoint := schema{"properties": schema{"entrypoint": schema{"enum": WeightEntrypoints()}}}
	form["if"] = schema{"properties": schema{"invocation": entrypoint}}
	form["then"] = schema{"required": []string{"ggml_type", "workload", "routing"}}
	return form
}

func attribute[T comparable](name string, defaults *Request, form func(func(*Request) *T) codec, field func(*Request) *T) member {
	return member{name, form(field), func(r *Request) bool { return *field(r) == *field(defaults) }}
}

func tensorMember(operand routing.Operand, needed bool) member {
	tensor := func(r *Request) *routing.Tensor { return r.Invocation.Input(operand) }
	fields := members{
		required("type", elementType(func(r *Request) *ggml.Type { return &tensor(r).Type })),
		required("shape", dims(func(r *Request) *routing.Dims { return &tensor(r).Shape })),
		{"strides", dims(func(r *Request) *routing.Dims { return &tensor(r).Strides }), func(r *Request) bool { return tensor(r).Strides.IsZero() }},
	}
	if needed {
		return required(operand.String(), object(fields...))
	}
	return member{operand.String(), object(fields...), func(r *Request) bool { return tensor(r).IsZero() }}
}

// parsed is a value that parse reads from its JSON text, and that is written as encoding would write it.
func parsed[T any](field func(*Request) *T, want string, form schema, parse func(jsontext.Value) (T, error)) codec {
	return codec{
		read: func(decoder *jsontext.Decoder, request *Request) error {
			text, err := decoder.ReadValue()
			if err != nil {
				return err
			}
			if *field(request), err = parse(text); err != nil {
				return mismatch(decoder, want, text)
			}
			return nil
		},
		write: func(encoder *jsontext.Encoder, request *Request) error {
			return json.MarshalEncode(encoder, *field(request))
		},
		schema: func() schema { return form },
	}
}

func float(field func(*Request) *float32) codec {
	return parsed(field, "a number that fits a float32", schema{"type": "number"}, func(text jsontext.Value) (float32, error) {
		value, err := strconv.ParseFloat(string(text), 32)
		return float32(value), err
	})
}

func signed(field func(*Request) *int32) codec {
	return parsed(field, "a 32-bit integer in plain digits", schema{"type": "integer"}, func(text jsontext.Value) (int32, error) {
		value, err := strconv.ParseInt(string(text), 10, 32)
		return int32(value), err
	})
}

func dims(field func(*Request) *routing.Dims) codec {
	const limit = ^uint32(0)
	form := schema{"type": "array", "maxItems": routing.MaxRank, "items": schema{"type": "integer", "minimum": 0, "maximum": limit}}
	want := fmt.Sprintf("an array of at most %d integers from 0 to %d", routing.MaxRank, limit)
	return parsed(field, want, form, func(text jsontext.Value) (values routing.Dims, err error) {
		err = json.Unmarshal(text, &values)
		return values, err
	})
}

func elementType(field func(*Request) *ggml.Type) codec {
	form := parsed(field, `the name of a type, such as "F16"`, schema{"type": "string"}, func(text jsontext.Value) (ggml.Type, error) {
		name := unquote(text)
		return ggml.ParseType(string(name))
	})
	form.write = func(encoder *jsontext.Encoder, request *Request) error {
		return encoder.WriteToken(jsontext.String(field(request).String()))
	}
	return form
}

func activation(field func(*Request) *routing.Activation) codec {
	return enum(field, routing.ReLU, routing.GELU)
}
