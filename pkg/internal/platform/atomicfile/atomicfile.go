// Package atomicfile writes files so that a crash leaves the old content or the new.
package atomicfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// The modes of the files that the project writes.
const (
	Secret fs.FileMode = 0o600
	Public fs.FileMode = 0o644
)

// Write replaces path with data durably. An identical file is left untouched,
// so that a rerun does not make the kubelet restart a pod.
func Write(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil && info.Mode().Perm() == mode {
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
			return nil
		}
	}
	return Stream(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Stream replaces path with what fill writes. The pending file's name starts with
// a dot, which keeps it out of sight in the kubelet's manifest directory.
func Stream(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, mode); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	if err := fill(WriteBehind(pending.File)); err != nil {
		return errors.Join(err, pending.Cleanup())
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return errors.Join(err, pending.Cleanup())
	}
	return SyncDir(dir)
}

// MkdirAll creates dir durably, accessible to whoever may read files of the given mode. Missing parents are public.
func MkdirAll(dir string, fileMode fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := MkdirAll(parent, Public); err != nil {
		return err
	}
	searchable := fileMode | (fileMode&0o444)>>2
	if err := os.Mkdir(dir, searchable); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the renames in dir survive a power cut.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// WriteBehind returns a writer that starts writeback as it goes. Flushing gigabytes at the end would take longer, and
// stall the WAL of a member on the same disk.
func WriteBehind(file *os.File) io.Writer { return &writeBehind{file: file} }

type writeBehind struct {
	file             *os.File
	written, flushed int64
}

func (w *writeBehind) Write(p []byte) (int, error) {
	const stride = 8 << 20
	n, err := w.file.Write(p)
	if w.written += int64(n); w.written-w.flushed >= stride {
		startWriting(w.file, w.flushed, w.written-w.flushed)
		w.flushed = w.written
	}
	return n, err
}
