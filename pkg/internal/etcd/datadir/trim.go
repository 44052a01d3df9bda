package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	trimmedFile = "trimmed.txt"
	trimmedNote = "This data passed its check. The log segments and database pages that etcd no longer reads have been freed.\n"
)

// Trimming frees what etcd would not read of a copy that was set aside. Any of that could help to mend a damaged copy,
// so it first reads the copy through.
type Trimming struct {
	Copy Dir
	// Replaced means that the copy was set aside only because a restore replaced its cluster. Nobody looks for evidence
	// in such a copy, so its old log segments and free pages go too.
	Replaced bool
}

// Trimming returns the work that is left on this copy, given the clusters that restores have replaced.
func (d Dir) Trimming(replaced []state.Identity) (t Trimming, due bool) {
	// The log is the last part to be moved, so a copy that has one is complete.
	var data host.Data
	segments, _ := d.segments()
	if len(segments) == 0 || d.has(trimmedFile) || readOwner(&data, segments[0]) != nil {
		return t, false
	}
	wasReplaced := slices.ContainsFunc(replaced, func(cluster state.Identity) bool { return cluster.ID == data.Cluster })
	t = Trimming{Copy: d, Replaced: wasReplaced && !d.has(noticeFile)}
	return t, t.Replaced || len(d.otherDatabases()) > 0
}

func (d Dir) has(file string) bool {
	_, err := os.Lstat(filepath.Join(d.Data, file))
	return err == nil
}

// Run may be repeated after a crash. Damage can crash it, so it must run in a separate process.
func (t Trimming) Run() error {
	d := t.Copy
	if err := d.Verify(); err != nil {
		return err
	}
	// The lock keeps etcd from starting on the copy meanwhile.
	db, err := bolt.Open(d.DB(), 0o600, &bolt.Options{ReadOnly: true, PreLoadFreelist: t.Replaced, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer db.Close()
	applied := d.applied()
	if err := d.removeLeftovers(applied); err != nil || !t.Replaced {
		return err
	}
	if err := errors.Join(d.removeOldSegments(applied), releaseFreePages(db)); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(d.Data, trimmedFile), []byte(trimmedNote), atomicfile.Secret)
}

// otherDatabases lists the snapshots that the member received or began to receive, and its unfinished defragmentations.
func (d Dir) otherDatabases() []string {
	names, _ := fileutil.ReadDir(filepath.Dir(d.DB()))
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasSuffix(name, ".snap.db") && !strings.HasPrefix(name, "tmp") && !strings.HasPrefix(name, "db.tmp")
	})
}

// removeLeftovers keeps a received snapshot that is ahead of the database, because etcd would start from it.
func (d Dir) removeLeftovers(applied uint64) (err error) {
	for _, name := range d.otherDatabases() {
		var index uint64
		if _, unfinished := fmt.Sscanf(name, "%016x.snap.db", &index); unfinished != nil || index <= applied {
			err = errors.Join(err, os.Remove(filepath.Join(filepath.Dir(d.DB()), name)))
		}
	}
	return err
}

// removeOldSegments keeps the log from the segment at which etcd opens it: the one that holds its last raft snapshot's entry.
func (d Dir) removeOldSegments(applied uint64) error {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), d.WAL())
	if err != nil || len(snapshots) == 0 {
		return err
	}
	opensAt := snapshots[len(snapshots)-1].GetIndex()
	segments, err := d.segments()
	if err != nil || applied < opensAt {
		return err
	}
	firstRead := 0
	for i, segment := range segments {
		if start, named := firstIndexOf(segment); named && start <= opensAt {
			firstRead = i
		}
	}
	// etcd refuses a log with a gap, so the oldest is gone for good before the next goes.
	for _, segment := range segments[:firstRead] {
		if err := errors.Join(os.Remove(segment), atomicfile.SyncDir(d.WAL())); err != nil {
			return err
		}
	}
	return nil
}

// releaseFreePages gives back what a defragmentation would. It punches holes instead, which takes no room for a second file.
func releaseFreePages(db *bolt.DB) error {
	f, err := os.OpenFile(db.Path(), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	pageSize := int64(db.Info().PageSize)
	release := func(from, to int64) error {
		if from >= to {
			return nil
		}
		return punchHole(f, from, to-from)
	}
	err = db.View(func(tx *bolt.Tx) error {
		// The file is free from this offset up to the present page.
		var from int64
		for at := int64(0); at < tx.Size(); at += pageSize {
			page, err := tx.Page(int(at / pageSize))
			if err != nil {
				return err
			}
			if page.Type == "free" {
				continue
			}
			if err := release(from, at); err != nil {
				return err
			}
			from = at + pageSize
		}
		// The file grows ahead of its last page.
		return release(from, info.Size())
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
