package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// pendingPrefix marks a file that is still being written, or whose writer was killed.
const pendingPrefix = ".etcdpivot-partial-"

// Pending is a private temporary file that is renamed to its target once it is complete. Its writer holds a lock on it.
type Pending struct {
	*os.File
	target string
}

func CreatePending(target string) (Pending, error) {
	const advice = "%w; make that a directory that this user can write to, or name another"
	dir := filepath.Dir(target)
	if err := atomicfile.MkdirAll(dir, atomicfile.Secret); err != nil {
		return Pending{}, fmt.Errorf(advice, err)
	}
	sweep(dir)
	file, err := os.CreateTemp(dir, pendingPrefix)
	if err != nil {
		return Pending{}, fmt.Errorf(advice, err)
	}
	p := Pending{file, target}
	p.Lock()
	return p, nil
}

// Lock keeps sweep away. The error is ignored: on a file system without locks, sweep cannot get one either.
func (p Pending) Lock() { _ = unix.Flock(int(p.Fd()), unix.LOCK_SH) }

// sweep removes the partial files of killed writers, which would otherwise fill the disk.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), pendingPrefix) || !entry.Type().IsRegular() {
			continue
		}
		file, err := os.OpenFile(filepath.Join(dir, entry.Name()), os.O_RDWR, 0)
		if err != nil {
			continue
		}
		// An empty file may be one whose writer is about to lock it.
		if info, err := file.Stat(); err == nil && info.Size() > 0 && unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = os.Remove(file.Name())
		}
		_ = file.Close()
	}
}

func (p Pending) Commit() error {
	if err := p.Sync(); err != nil {
		return err
	}
	if err := os.Rename(p.Name(), p.target); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(p.target))
}

// CommitNew is Commit that fails with fs.ErrExist instead of replacing a file.
func (p Pending) CommitNew() error {
	if err := p.Sync(); err != nil {
		return err
	}
	// A link, unlike a rename, cannot replace a file that has just appeared.
	if os.Link(p.Name(), p.target) == nil {
		return errors.Join(os.Remove(p.Name()), atomicfile.SyncDir(filepath.Dir(p.target)))
	}
	if _, err := os.Lstat(p.target); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, fs.ErrExist)
	}
	// Some file systems, such as FAT, have no links.
	return p.Commit()
}

// Discard closes the file, and removes it unless it was committed.
func (p Pending) Discard() {
	_ = os.Remove(p.Name())
	_ = p.Close()
}
