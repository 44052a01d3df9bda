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
	// Why is kept beside any data that has to make way.
	Why string
}

// ActivateSnapshot builds the member aside, and only then moves the old data, unopened, out of its way.
// The staged snapshot becomes its database, in the last rename: until then it can all be done again after a crash.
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

// restore leaves a member without its database in work, and makes the staged file that database.
// etcdutl would copy the snapshot, which doubles the time and the room. So it is given only an outline.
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
	// Should a power cut bring the outline back, it would pass for the member's database.
	return errors.Join(os.Remove(metadata), os.Remove(work.DB()), atomicfile.SyncDir(filepath.Dir(work.DB())))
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
