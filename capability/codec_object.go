package capability

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
)

type members []member

func object(fields ...member) codec {
	list := members(fields)
	return codec{
		read: func(decoder *jsontext.Decoder, request *Request) error {
			if err := beginObject(decoder); err != nil {
				return err
			}
			return list.readRest(decoder, request, 0)
		},
		write:  list.write,
		schema: list.schema,
	}
}

// tagged is an object whose other members depend on its tag. variant picks them once the tag has been read.
func tagged(tag member, variants []members, variant func(*Request) int) codec {
	lists := make([]members, len(variants))
	for i, fields := range variants {
		lists[i] = append(members{tag}, fields...)
	}
	return codec{
		read: func(decoder *jsontext.Decoder, request *Request) error {
			early, err := readThroughTag(decoder, request, tag)
			if err != nil {
				return err
			}
			list, seen := lists[variant(request)], uint64(1)
			for _, held := range early {
				index, err := list.find(decoder, held.name, 0)
				if err != nil {
					return err
				}
				if err := list[index].read(jsontext.NewDecoder(bytes.NewBuffer(held.value)), request); err != nil {
					return &formError{decoder.StackPointer().Parent().AppendToken(string(held.name)), err.Error()}
				}
				seen |= 1 << index
			}
			return list.readRest(decoder, request, seen)
		},
		write: func(encoder *jsontext.Encoder, request *Request) error {
			// An unknown variant fails when its tag is written.
			return lists[max(variant(request), 0)].write(encoder, request)
		},
		schema: func() schema {
			names := tag.schema()["enum"].([]string)
			options := make([]schema, len(lists))
			for i, list := range lists {
				options[i] = list.schema()
				options[i]["properties"].(schema)[tag.name] = schema{"const": names[i]}
			}
			return schema{"oneOf": options}
		},
	}
}

// heldMember came before its object's tag, and waits until its meaning is known.
type heldMember struct{ name, value []byte }

func readThroughTag(decoder *jsontext.Decoder, request *Request, tag member) (early []heldMember, err error) {
	if err := beginObject(decoder); err != nil {
		return nil, err
	}
	for {
		name, more, err := nextName(decoder)
		switch {
		case err != nil:
			return nil, err
		case !more:
			return nil, missing(decoder, tag.name)
		case string(name) == tag.name:
			return early, tag.read(decoder, request)
		}
		name = bytes.Clone(name)
		value, err := decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		early = append(early, heldMember{name, value.Clone()})
	}
}

func beginObject(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() == jsontext.KindBeginObject {
		_, err := decoder.ReadToken()
		return err
	}
	value, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	return mismatch(decoder, "an object", value)
}

// nextName reads a member's name or the object's end. The decoder itself refuses a repeated name.
func nextName(decoder *jsontext.Decoder) (name []byte, more bool, err error) {
	if decoder.PeekKind() == jsontext.KindEndObject {
		_, err = decoder.ReadToken()
		return nil, false, err
	}
	value, err := decoder.ReadValue()
	return unquote(value), true, err
}

func missing(decoder *jsontext.Decoder, name string) error {
	return &formError{decoder.StackPointer(), fmt.Sprintf("field %q is missing", name)}
}

// readRest reads to the end of an object. seen has a bit for each member that was read before.
func (m members) readRest(decoder *jsontext.Decoder, request *Request, seen uint64) error {
	for index := -1; ; {
		name, more, err := nextName(decoder)
		if err != nil {
			return err
		}
		if !more {
			break
		}
		if index, err = m.find(decoder, name, index+1); err != nil {
			return err
		}
		if err := m[index].read(decoder, request); err != nil {
			return err
		}
		seen |= 1 << index
	}
	for index := range m {
		if seen&(1<<index) == 0 && (m[index].omit == nil || !m[index].omit(request)) {
			return missing(decoder, m[index].name)
		}
	}
	return nil
}

func (m members) find(decoder *jsontext.Decoder, name []byte, likely int) (int, error) {
	if likely < len(m) && m[likely].name == string(name) {
		return likely, nil
	}
	if index := slices.IndexFunc(m, func(field member) bool { return field.name == string(name) }); index >= 0 {
		return index, nil
	}
	names := make([]string, len(m))
	for i := range m {
		names[i] = m[i].name
	}
	problem := fmt.Sprintf("unknown field %.40q (the fields are %s)", name, strings.Join(names, ", "))
	return 0, &formError{decoder.StackPointer().Parent(), problem}
}

func (m members) write(encoder *jsontext.Encoder, request *Request) error {
	if err := encoder.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	for i := range m {
		field := &m[i]
		if field.omit != nil && field.omit(request) {
			continue
		}
		if err := encoder.WriteToken(jsontext.String(field.name)); err != nil {
			return err
		}
		if err := field.write(encoder, request); err != nil {
			return err
		}
	}
	return encoder.WriteToken(jsontext.EndObject)
}

func (m members) schema() schema {
	properties, names := schema{}, []string{}
	for _, field := range m {
		properties[field.name] = field.schema()
		if field.omit == nil {
			names = append(names, field.name)
		}
	}
	return schema{"type": "object", "properties": properties, "required": names, "additionalProperties": false}
}
