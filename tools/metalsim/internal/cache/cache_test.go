package cache

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writeResult(folder string) error {
	return os.WriteFile(filepath.Join(folder, "result"), nil, 0o600)
}

// Each call opens the lock file anew, so goroutines contend as processes do.
func TestConcurrentWritersFillOnce(t *testing.T) {
	t.Setenv("METALSIM_CACHE", t.TempDir())
	var fills atomic.Int32
	var writers sync.WaitGroup
	for range 16 {
		writers.Go(func() {
			folder, err := Folder("test", Key("input"), func(folder string) error {
				fills.Add(1)
				time.Sleep(10 * time.Millisecond)
				return writeResult(folder)
			})
			assert.NoError(t, err)
			assert.FileExists(t, filepath.Join(folder, "result"))
		})
	}
	writers.Wait()
	require.EqualValues(t, 1, fills.Load())
}

func TestFailedFillLeavesNothing(t *testing.T) {
	base := t.TempDir()
	t.Setenv("METALSIM_CACHE", base)
	failure := errors.New("no room")
	_, err := Folder("test", Key(), func(folder string) error { return errors.Join(writeResult(folder), failure) })
	require.ErrorIs(t, err, failure)
	left, err := os.ReadDir(base)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestKeysKeepInputsApart(t *testing.T) {
	require.NotEqual(t, Key("ab", "c"), Key("a", "bc"))
}

func TestTrimDeletesOnlyOldEntries(t *testing.T) {
	base := t.TempDir()
	t.Setenv("METALSIM_CACHE", base)
	entry := func(input string) string {
		folder, err := Folder("test", Key(input), writeResult)
		require.NoError(t, err)
		return folder
	}
	old, used, foreign := entry("old"), entry("used"), filepath.Join(base, "my-notes")
	require.NoError(t, os.Mkdir(foreign, 0o700))
	for _, folder := range []string{old, used, foreign} {
		require.NoError(t, os.Chtimes(folder, time.Time{}, time.Now().Add(-2*lifetime)))
	}
	entry("used")

	require.NoError(t, Trim())
	require.NoDirExists(t, old)
	require.DirExists(t, used)
	require.DirExists(t, foreign)
}
