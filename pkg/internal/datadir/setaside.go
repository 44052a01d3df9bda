package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	etcddir "go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/etcdpivot/etcdpivot/pkg/internal/atomicfile"
)

// SetAsideDir is the directory, in each root, that holds what was set aside.
const SetAsideDir = "set-aside"

// SetAside moves the data into a dated directory on the same disk, with the reason
// beside it, and returns that directory. It is itself a data directory that etcd's tools open.
func (d Dir) SetAside(reason string, now time.Time) (string, error) {
	name := filepath.Join(SetAsideDir, now.UTC().Format("20060102T150405.000Z"))
	// The log goes last: it says whose data this is, should the move be cut short.
	moves := []string{etcddir.ToMemberDir(d.Data)}
	if d.WALRoot != "" {
		moves = append(moves, d.WAL())
	}
	for _, from := range moves {
		if _, err := os.Lstat(from); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		root := filepath.Dir(from)
		to := filepath.Join(root, name)
		if err := atomicfile.Write(filepath.Join(to, "reason.txt"), []byte(reason+"\n"), atomicfile.Secret); err != nil {
			return "", err
		}
		if err := os.Rename(from, filepath.Join(to, filepath.Base(from))); err != nil {
			return "", err
		}
		if err := errors.Join(atomicfile.SyncDir(to), atomicfile.SyncDir(root)); err != nil {
			return "", err
		}
	}
	return filepath.Join(d.Data, name), nil
}
