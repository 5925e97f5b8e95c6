// Package schemas derives the JSON Schemas of requests, answers, targets and receipts from their Go types.
package schemas

import (
	"encoding/json/v2"
	"maps"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/ggmlcap/ggmlcap/capability"
	"github.com/ggmlcap/ggmlcap/receipts"
	"github.com/ggmlcap/ggmlcap/routing"
)

// Names lists the schemas.
var Names = []string{"request", "answer", "target", "receipt"}

// All returns each schema by name.
func All() (map[string]*jsonschema.Schema, error) {
	request := &jsonschema.Schema{}
	text, err := capability.RequestSchema()
	if err == nil {
		err = json.Unmarshal(text, request)
	}
	if err != nil {
		return nil, err
	}
	// These types choose their own JSON form.
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[capability.Request]():     request,
		reflect.TypeFor[routing.Dims]():           {Type: "array", Items: &jsonschema.Schema{Type: "integer"}},
		reflect.TypeFor[routing.Route]():          {Types: []string{"string", "null"}},
		reflect.TypeFor[routing.RejectionCode]():  {Types: []string{"string", "null"}},
		reflect.TypeFor[routing.Backend]():        {Enum: []any{"metal", "cuda", "cpu"}},
		reflect.TypeFor[capability.ScratchKind](): {Enum: []any{string(capability.NoScratch), string(capability.ExpertMmScratch)}},
	}}
	all := map[string]*jsonschema.Schema{"request": request.CloneSchemas()}
	for name, goType := range map[string]reflect.Type{
		"answer":  reflect.TypeFor[capability.Plan](),
		"target":  reflect.TypeFor[capability.SavedTarget](),
		"receipt": reflect.TypeFor[receipts.Receipt](),
	} {
		if all[name], err = jsonschema.ForType(goType, options); err != nil {
			return nil, err
		}
	}
	finishAnswer(all["answer"])
	for name, schema := range all {
		schema.Schema, schema.Title = "https://json-schema.org/draft/2020-12/schema", "ggmlcap "+name
	}
	return all, nil
}

// finishAnswer lifts the fields that a target adds to the top, as optional ones, which is where the JSON has them.
func finishAnswer(answer *jsonschema.Schema) {
	isDevice := func(name string) bool { return name == "Device" }
	device := answer.Properties["Device"]
	delete(answer.Properties, "Device")
	maps.Copy(answer.Properties, device.Properties)
	answer.Required = slices.DeleteFunc(answer.Required, isDevice)
	answer.PropertyOrder = append(slices.DeleteFunc(answer.PropertyOrder, isDevice), device.PropertyOrder...)
	answer.DependentRequired = map[string][]string{"target": device.Required}
	answer.Properties["scratch"].Required = []string{"kind"}
}
