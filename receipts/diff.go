package receipts

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Difference is one field of a receipt that no longer holds.
type Difference struct {
	// Field is a path, such as plan.launches.0.kernel.
	Field    string `json:"field"`
	Recorded string `json:"recorded"`
	Now      string `json:"now"`
}

func (d Difference) String() string {
	return fmt.Sprintf("%s: recorded %s, now %s", d.Field, d.Recorded, d.Now)
}

// diff compares two values as JSON, leaf by leaf.
func diff(field string, recorded, now any) (differences []Difference, err error) {
	recordedPaths, recordedLeaves, recordedErr := leaves(recorded)
	nowPaths, nowLeaves, nowErr := leaves(now)
	seen := map[string]bool{}
	for _, path := range append(recordedPaths, nowPaths...) {
		if before, after := recordedLeaves[path], nowLeaves[path]; before != after && !seen[path] {
			differences = append(differences, Difference{
				field + strings.ReplaceAll(path, "/", "."), cmp.Or(before, "nothing"), cmp.Or(after, "nothing"),
			})
		}
		seen[path] = true
	}
	return differences, errors.Join(recordedErr, nowErr)
}

func leaves(value any) (paths []string, texts map[string]string, err error) {
	text, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		return nil, nil, err
	}
	texts = map[string]string{}
	for decoder := jsontext.NewDecoder(bytes.NewReader(text)); ; {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return paths, texts, nil
		} else if err != nil {
			return nil, nil, err
		}
		container, length := decoder.StackIndex(decoder.StackDepth())
		if isName := container == '{' && length%2 == 1; !isName && !strings.ContainsRune("{}[]", rune(token.Kind())) {
			leaf := token.String()
			path := string(decoder.StackPointer())
			paths, texts[path] = append(paths, path), leaf
		}
	}
}
