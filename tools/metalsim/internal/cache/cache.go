// Package cache keeps build results on disk under the hash of their inputs, for many processes at once.
package cache

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// An entry that has not been used for this long is deleted by Trim.
const lifetime = 5 * 24 * time.Hour

// Key hashes a list of inputs.
func Key(inputs ...string) string {
	hash := sha256.New()
	for _, input := range inputs {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(input), input)
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

func root() (string, error) {
	if folder := os.Getenv("METALSIM_CACHE"); folder != "" {
		return filepath.Abs(folder)
	}
	folder, err := os.UserCacheDir()
	return filepath.Join(folder, "ggmlcap", "metalsim"), err
}

// Folder returns the entry for a key. If there is none, one process calls fill on an empty folder
// while the others wait, and the entry appears whole or not at all.
func Folder(kind, key string, fill func(folder string) error) (string, error) {
	base, err := root()
	if err != nil {
		return "", err
	}
	entry := filepath.Join(base, kind+"-"+key)
	if touch(entry) {
		return entry, nil
	}
	if err := os.MkdirAll(base, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(entry + ".lock")
	if err != nil {
		return "", err
	}
	defer func() { _, _ = os.Remove(lock.Name()), lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if touch(entry) {
		return entry, nil
	}
	draft, err := os.MkdirTemp(base, "draft*-"+key)
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err := fill(draft); err != nil {
		return "", err
	}
	// After a failed fill two processes can hold different lock files, and the slower one loses here.
	if err := os.Rename(draft, entry); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return entry, nil
}

func touch(entry string) bool { return os.Chtimes(entry, time.Time{}, time.Now()) == nil }

// KeyOfFiles hashes the names and the contents of files.
func KeyOfFiles(files fs.FS) (string, error) {
	var inputs []string
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(files, name)
		inputs = append(inputs, name, string(text))
		return err
	})
	return Key(inputs...), err
}

// Files returns a folder that holds a copy of files, and their key.
func Files(kind string, files fs.FS) (folder, key string, err error) {
	if key, err = KeyOfFiles(files); err != nil {
		return "", "", err
	}
	folder, err = Folder(kind, key, func(folder string) error { return os.CopyFS(folder, files) })
	return folder, key, err
}

// Trim deletes the entries that are no longer used.
func Trim() error {
	base, err := root()
	if err != nil {
		return err
	}
	entries, err := filepath.Glob(filepath.Join(base, "*-"+strings.Repeat("[0-9a-f]", len(Key()))))
	for _, entry := range entries {
		if info, statErr := os.Stat(entry); statErr == nil && time.Since(info.ModTime()) > lifetime {
			err = errors.Join(err, os.RemoveAll(entry))
		}
	}
	return err
}
