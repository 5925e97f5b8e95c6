package cuda

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCacheBuildsEachKeyOnce(t *testing.T) {
	cache, builds := diskCache(t.TempDir()), 0
	get := func(key ...string) string {
		code, err := cache.get(key, func() ([]byte, error) {
			builds++
			return []byte{byte('0' + builds)}, nil
		})
		require.NoError(t, err)
		return string(code)
	}
	require.Equal(t, []string{"1", "1", "2", "3"}, []string{get("ab", "c"), get("ab", "c"), get("a", "bc"), get("ab", "d")})
}

func TestCacheRebuildsDamagedEntries(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"empty":   func([]byte) []byte { return nil },
		"cut":     func(entry []byte) []byte { return entry[:len(entry)-1] },
		"flipped": func(entry []byte) []byte { entry[len(entry)-1] ^= 1; return entry },
	} {
		folder := t.TempDir()
		_, err := diskCache(folder).get(nil, func() ([]byte, error) { return []byte("first"), nil })
		require.NoError(t, err)
		paths, err := filepath.Glob(filepath.Join(folder, "*"))
		require.NoError(t, err)
		require.Len(t, paths, 1)
		entry, err := os.ReadFile(paths[0])
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(paths[0], damage(entry), 0o600))

		code, err := diskCache(folder).get(nil, func() ([]byte, error) { return []byte("second"), nil })
		require.NoError(t, err)
		require.Equal(t, "second", string(code), name)
	}
}

func TestCacheSurvivesConcurrentWriters(t *testing.T) {
	cache := diskCache(t.TempDir())
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			code, err := cache.get(nil, func() ([]byte, error) { return bytes.Repeat([]byte{byte(writer)}, 1<<20), nil })
			if assert.NoError(t, err) {
				assert.Equal(t, 1<<20, bytes.Count(code, code[:1]))
			}
		})
	}
	writers.Wait()
	_, err := cache.get(nil, func() ([]byte, error) { return nil, errors.New("the entry was lost") })
	require.NoError(t, err)
}

func TestCacheThatCannotBeWrittenStillBuilds(t *testing.T) {
	code, err := diskCache(filepath.Join(os.DevNull, "cache")).get(nil, func() ([]byte, error) { return []byte("code"), nil })
	require.NoError(t, err)
	require.Equal(t, "code", string(code))
}
