package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Directory is a store at an absolute path.
type Directory struct {
	Path     string
	watchdog Watchdog
}

func (d Directory) Locate(name string) string { return filepath.Join(d.Path, name) }
func (d Directory) Close()                    {}

func (d Directory) Put(_ context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error {
	file, err := CreatePending(d.Locate(name))
	if err != nil {
		return err
	}
	defer file.Discard()
	if err = fill(atomicfile.WriteBehind(file.File)); err == nil {
		err = cmp.Or(awaitWriteback(file.File, d.watchdog.Reset), file.Sync())
	}
	if errors.Is(err, unix.ENOSPC) {
		return fmt.Errorf("%w; make room there for one snapshot more than are kept", err)
	}
	if err != nil {
		return err
	}
	dropCache(file.File)
	if err := check(io.NewSectionReader(file, 0, math.MaxInt64)); err != nil {
		return err
	}
	return file.Commit()
}

func (d Directory) Write(_ context.Context, name string, content []byte) error {
	// The store is created first, because a missing parent would be made public.
	if err := atomicfile.MkdirAll(d.Path, atomicfile.Secret); err != nil {
		return err
	}
	return atomicfile.Write(d.Locate(name), content, atomicfile.Secret)
}

func (d Directory) Open(_ context.Context, name string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(d.Locate(name))
	if err != nil {
		return nil, 0, err
	}
	if info.IsDir() {
		return nil, 0, errIsStore
	}
	file, err := os.Open(d.Locate(name))
	return file, info.Size(), err
}

func (d Directory) List(_ context.Context, dir string) (files []state.StoredFile, err error) {
	entries, err := os.ReadDir(d.Locate(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%w; name a directory that this user can read", err)
	}
	for _, entry := range entries {
		// Another process may have pruned it since ReadDir.
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			files = append(files, state.StoredFile{Name: path.Join(dir, entry.Name()), Size: info.Size(), Modified: info.ModTime()})
		}
	}
	return files, nil
}

func (d Directory) Remove(_ context.Context, name string) error {
	if err := os.Remove(d.Locate(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
