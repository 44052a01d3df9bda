package datadir

import (
	"errors"
	"os"
	"path/filepath"

	etcddir "go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

// Create makes the roots durably. etcd would make them too, but without syncing their parents.
func (d Dir) Create() (err error) {
	for _, root := range d.Roots() {
		err = errors.Join(err, atomicfile.MkdirAll(root, atomicfile.Secret))
	}
	return err
}

// SyncEntries makes the names of etcd's files survive a power cut. etcd syncs the contents of its database and of its
// first WAL segment, but not the directories that lead to them.
func (d Dir) SyncEntries() (err error) {
	for _, dir := range append([]string{filepath.Dir(d.DB()), d.WAL(), etcddir.ToMemberDir(d.Data)}, d.Roots()...) {
		err = errors.Join(err, atomicfile.SyncDir(dir))
	}
	return err
}

// SyncReplacedDB syncs the name of the database unless it is still the file synced, and returns the file that is synced now.
// etcd renames a new database into place when it defragments or receives a snapshot, and does not sync that rename.
// If a power cut brought the old one back after etcd's next raft snapshot, etcd would refuse to start.
func (d Dir) SyncReplacedDB(synced os.FileInfo) os.FileInfo {
	current, err := os.Stat(d.DB())
	if err != nil || os.SameFile(current, synced) || atomicfile.SyncDir(filepath.Dir(d.DB())) != nil {
		return synced
	}
	return current
}

// AwaitDisks returns once the disks of the database and of the log have each answered a sync, even with an error.
func (d Dir) AwaitDisks() {
	segments, _ := d.segments()
	for _, path := range append(segments[max(len(segments)-1, 0):], d.DB()) {
		if f, err := os.Open(path); err == nil {
			_, _ = f.Sync(), f.Close()
		}
	}
}
