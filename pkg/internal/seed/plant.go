package seed

import (
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
)

// Planting is a staged snapshot, and the member that it is to become.
type Planting struct {
	Dir           datadir.Dir
	Digest, Token string
	Name, PeerURL string
	Revision      int64
	// Why is kept beside any data that has to make way.
	Why string
}

// Plant builds the member aside, and only then moves the old data, unopened, out of its way.
// The staged snapshot stays, so that it can be done again after a crash.
func Plant(p Planting) error {
	from := File(p.Dir, p.Digest)
	newest, err := newestRevision(from)
	if err != nil {
		return fmt.Errorf("the staged snapshot: %w; run the restore again", err)
	}
	work, err := scratch(p.Dir)
	if err != nil {
		return err
	}
	restore := snapshot.RestoreConfig{
		SnapshotPath: from, SkipHashCheck: true, OutputDataDir: work.Data,
		Name: p.Name, PeerURLs: []string{p.PeerURL}, InitialCluster: p.Name + "=" + p.PeerURL, InitialClusterToken: p.Token,
		// Watchers are told that their revision is compacted, and list again.
		RevisionBump: uint64(max(p.Revision-newest, revisionGap)), MarkCompacted: true,
	}
	if work.WALRoot != "" {
		restore.OutputWALDir = work.WAL()
	}
	if err := snapshot.NewV3(zap.NewNop()).Restore(restore); err != nil {
		return err
	}
	if err := clearAlarms(work.DB()); err != nil {
		return err
	}
	if _, err := p.Dir.SetAside(p.Why, time.Now()); err != nil {
		return err
	}
	fault.Point("planting")
	return p.Dir.Adopt(work)
}

func newestRevision(path string) (revision int64, err error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) error {
		if key, _ := tx.Bucket(schema.Key.Name()).Cursor().Last(); key != nil {
			revision = mvcc.BytesToRev(key).Main
		}
		return nil
	})
	return revision, err
}

// clearAlarms drops those of members that are gone, which would keep the new cluster from taking writes.
func clearAlarms(path string) error {
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error { return tx.DeleteBucket(schema.Alarm.Name()) })
	if errors.Is(err, bolterrors.ErrBucketNotFound) {
		err = nil
	}
	return errors.Join(err, db.Close())
}
