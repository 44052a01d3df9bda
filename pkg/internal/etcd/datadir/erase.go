package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	etcddir "go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// Copies lists the directory itself and each one that was set aside in it, if they hold anything.
func (d Dir) Copies() []Dir {
	return slices.DeleteFunc(append([]Dir{d}, d.SetAsideCopies()...), func(c Dir) bool { return !c.HoldsAnything() })
}

// CopiesOf lists those that hold nothing but what that cluster has too. Data of another cluster, or with a notice, may be the only copy.
func (d Dir) CopiesOf(cluster api.ID) []Dir {
	return slices.DeleteFunc(d.Copies(), func(c Dir) bool {
		var data host.Data
		segments, _ := c.segments()
		return c.has(noticeFile) || len(segments) == 0 || readOwner(&data, segments[0]) != nil || data.Cluster != cluster
	})
}

// Erase deletes the CopiesOf that cluster, and returns where they were. It may be repeated after a crash.
func (d Dir) Erase(cluster api.ID) (erased []string, _ error) {
	for _, c := range d.CopiesOf(cluster) {
		// The log goes after the database, because it says whose data this is.
		paths := []string{filepath.Dir(c.DB()), string(c.StateCopy()), c.WAL(), etcddir.ToMemberDir(c.Data)}
		if c != d {
			paths = append(paths, c.Roots()...)
		}
		for _, path := range paths {
			if err := os.RemoveAll(path); err != nil {
				return erased, err
			}
		}
		erased = append(erased, c.Data)
	}
	var err error
	for _, root := range d.Roots() {
		_ = syscall.Rmdir(filepath.Join(root, SetAsideDir))
		err = errors.Join(err, atomicfile.SyncDir(NearestExisting(root)))
	}
	return erased, err
}
