package routing

import "encoding/json/jsontext"

// MarshalJSONTo writes the route's name, or null for no route.
func (r Route) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return writeNullable(encoder, string(r))
}

// MarshalJSONTo writes the code, or null for no rejection.
func (c RejectionCode) MarshalJSONTo(encoder *jsontext.Encoder) error {
	return writeNullable(encoder, string(c))
}

func writeNullable(encoder *jsontext.Encoder, text string) error {
	if text == "" {
		return encoder.WriteToken(jsontext.Null)
	}
	return encoder.WriteToken(jsontext.String(text))
}
