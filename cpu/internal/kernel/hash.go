package kernel

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
)

//go:embed portable.go
var portableSource string

//go:embed rows.go
var rowsSource string

// Hash returns the SHA-256 of the kernels' sources, in hex.
func Hash() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(portableSource+rowsSource+assemblyHash)))
}
