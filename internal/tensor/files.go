package tensor

import (
	"errors"
	"fmt"
	"os"

	"github.com/ggmlcap/ggmlcap/ggml"
)

// Files reads tensors, and keeps each file open for the next one. The zero value is ready to use.
type Files struct {
	models map[string]*ggml.Model
	arrays map[string]Tensor
}

// Read returns a tensor of a GGUF file, or the array of a .npy file if name is empty. It is valid until Close.
func (f *Files) Read(path, name string) (Tensor, error) {
	if f.models == nil {
		f.models, f.arrays = map[string]*ggml.Model{}, map[string]Tensor{}
	}
	if name == "" {
		return f.array(path)
	}
	model, ok := f.models[path]
	if !ok {
		var err error
		if model, err = ggml.Open(path); err != nil {
			return Tensor{}, err
		}
		f.models[path] = model
	}
	data, err := model.Data(name)
	if err != nil {
		return Tensor{}, err
	}
	entry, _ := model.Tensor(name)
	found := Tensor{Type: entry.Type, Data: data}
	for i := range entry.Shape {
		found.Shape = append(found.Shape, int(entry.Shape[len(entry.Shape)-1-i]))
	}
	found.mapped, _ = model.Blocks(name) // left empty unless it is weights
	return found, nil
}

func (f *Files) array(path string) (Tensor, error) {
	if array, ok := f.arrays[path]; ok {
		return array, nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return Tensor{}, fmt.Errorf("%s: not a regular file", path)
	}
	file, err := os.ReadFile(path)
	if err != nil {
		return Tensor{}, err
	}
	array, err := ParseNPY(file)
	if err != nil {
		return Tensor{}, fmt.Errorf("%s: %w", path, err)
	}
	f.arrays[path] = array
	return array, nil
}

// Close closes the files.
func (f *Files) Close() (err error) {
	for _, model := range f.models {
		err = errors.Join(err, model.Close())
	}
	*f = Files{}
	return err
}
