package backup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// pendingPrefix marks a file that is still being written, or whose writer was killed.
const pendingPrefix = ".etcdpivot-partial-"

// pending is a private temporary file that is renamed to its target once it is complete. Its writer holds a lock on it.
type pending struct {
	*os.File
	target string
}

func createPending(target string) (pending, error) {
	const advice = "%w; make that a directory that this user can write to, or name another"
	dir := filepath.Dir(target)
	if err := atomicfile.MkdirAll(dir, atomicfile.Secret); err != nil {
		return pending{}, fmt.Errorf(advice, err)
	}
	sweep(dir)
	file, err := os.CreateTemp(dir, pendingPrefix)
	if err != nil {
		return pending{}, fmt.Errorf(advice, err)
	}
	// The error is ignored: on a file system without locks, sweep cannot get one either.
	_ = unix.Flock(int(file.Fd()), unix.LOCK_SH)
	return pending{file, target}, nil
}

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

func (p pending) commit() error {
	if err := p.Sync(); err != nil {
		return err
	}
	if err := os.Rename(p.Name(), p.target); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(p.target))
}

// discard closes the file, and removes it unless it was committed.
func (p pending) discard() {
	_ = os.Remove(p.Name())
	_ = p.Close()
}
