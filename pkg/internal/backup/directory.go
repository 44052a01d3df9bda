package backup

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

// directory is a store at an absolute path.
type directory struct {
	path     string
	watchdog watchdog
}

func (d directory) locate(name string) string { return filepath.Join(d.path, name) }
func (d directory) close()                    {}

func (d directory) put(_ context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error {
	file, err := createPending(d.locate(name))
	if err != nil {
		return err
	}
	defer file.discard()
	if err = fill(atomicfile.WriteBehind(file.File)); err == nil {
		err = cmp.Or(awaitWriteback(file.File, d.watchdog.reset), file.Sync())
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
	return file.commit()
}

func (d directory) write(_ context.Context, name string, content []byte) error {
	// The store is created first, because a missing parent would be made public.
	if err := atomicfile.MkdirAll(d.path, atomicfile.Secret); err != nil {
		return err
	}
	return atomicfile.Write(d.locate(name), content, atomicfile.Secret)
}

func (d directory) open(_ context.Context, name string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(d.locate(name))
	if err != nil {
		return nil, 0, err
	}
	if info.IsDir() {
		return nil, 0, errIsStore
	}
	file, err := os.Open(d.locate(name))
	return file, info.Size(), err
}

func (d directory) list(_ context.Context, dir string) (files []state.StoredFile, err error) {
	entries, err := os.ReadDir(d.locate(dir))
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

func (d directory) remove(_ context.Context, name string) error {
	if err := os.Remove(d.locate(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
