package cuda

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// diskCache is a folder of compiled kernels. An entry is its code's SHA-256 and then the code, and is replaced
// atomically, so a damaged entry is a miss and writers cannot clash. The empty folder name turns it off.
type diskCache string

func userCache() diskCache {
	folder, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return diskCache(filepath.Join(folder, "ggmlcap", "cuda"))
}

// get returns the entry for everything in key, and builds it if it is missing.
func (c diskCache) get(key []string, build func() ([]byte, error)) ([]byte, error) {
	if c == "" {
		return build()
	}
	path := filepath.Join(string(c), fmt.Sprintf("%x.cubin", sha256.Sum256(fmt.Appendf(nil, "%q", key))))
	if entry, err := os.ReadFile(path); err == nil && len(entry) > sha256.Size {
		if sum := sha256.Sum256(entry[sha256.Size:]); bytes.HasPrefix(entry, sum[:]) {
			return entry[sha256.Size:], nil
		}
	}
	code, err := build()
	if err != nil {
		return nil, err
	}
	// A cache that cannot be written only costs time.
	if sum := sha256.Sum256(code); os.MkdirAll(string(c), 0o700) == nil {
		_ = renameio.WriteFile(path, append(sum[:], code...), 0o600)
	}
	return code, nil
}
