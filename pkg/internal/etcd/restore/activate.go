package restore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

// Activation is a staged snapshot, and the member that it is to become.
type Activation struct {
	Dir           datadir.Dir
	Digest, Token string
	Name, PeerURL string
	Revision      int64
	// Why is the reason that is stored with any old data that is set aside.
	Why string
}

// ActivateSnapshot builds the member in a scratch directory, and only then sets the old data aside, without opening it.
// The last rename makes the staged snapshot its database. Until then, everything can be repeated after a crash.
func ActivateSnapshot(p Activation) error {
	staged := File(p.Dir, p.Digest)
	work, err := scratch(p.Dir)
	if err != nil {
		return err
	}
	if err := p.restore(staged, work); err != nil {
		return err
	}
	if _, err := p.Dir.SetAside(p.Why, time.Now()); err != nil {
		return err
	}
	fault.Point("planting")
	if err := p.Dir.Adopt(work); err != nil {
		return err
	}
	fault.Point("adopted")
	if err := os.Rename(staged, p.Dir.DB()); err != nil {
		return err
	}
	return errors.Join(atomicfile.SyncDir(filepath.Dir(p.Dir.DB())), atomicfile.SyncDir(filepath.Dir(staged)))
}

// restore builds a member without its database in work, and turns the staged file into that database. etcdutl would
// copy the snapshot, which doubles the time and disk space, so it is given only a metadata copy.
func (p Activation) restore(staged string, work datadir.Dir) (err error) {
	db, err := openDatabase(staged)
	if err != nil {
		return fmt.Errorf("the staged snapshot: %w; run the restore again", err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	metadata := work.Data + ".outline"
	newest, err := writeMetadataCopy(db, metadata)
	if err != nil {
		return err
	}
	if err := snapshot.NewV3(zap.NewNop()).Restore(p.config(metadata, newest, work)); err != nil {
		return err
	}
	if err := applyMetadata(db, work.DB()); err != nil {
		return err
	}
	// Sync the removal: if a power cut brought the metadata copy back, it would be taken for the member's database.
	return errors.Join(os.Remove(metadata), os.Remove(work.DB()), work.SyncEntries())
}

func (p Activation) config(from string, newest int64, to datadir.Dir) snapshot.RestoreConfig {
	cfg := snapshot.RestoreConfig{
		SnapshotPath: from, SkipHashCheck: true, OutputDataDir: to.Data,
		Name: p.Name, PeerURLs: []string{p.PeerURL}, InitialCluster: p.Name + "=" + p.PeerURL, InitialClusterToken: p.Token,
		// Watchers are told that their revision is compacted, and list again.
		RevisionBump: uint64(max(p.Revision-newest, revisionGap)), MarkCompacted: true,
	}
	if to.WALRoot != "" {
		cfg.OutputWALDir = to.WAL()
	}
	return cfg
}
