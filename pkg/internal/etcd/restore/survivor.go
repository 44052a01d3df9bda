package restore

import (
	"errors"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/embed"
	etcddir "go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const noQuota = -1

type opener func(*zap.Logger, string, *walpb.Snapshot) (*wal.WAL, error)

// readLog leaves the log open, at its end.
func readLog(dir datadir.Dir, open opener) (*wal.WAL, *raftpb.HardState, state.Position, error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir.WAL())
	if err != nil || len(snapshots) == 0 {
		return nil, nil, state.Position{}, errors.Join(errors.New("its log cannot be read"), err)
	}
	last := snapshots[len(snapshots)-1]
	log, err := open(zap.NewNop(), dir.WAL(), last)
	if err != nil {
		return nil, nil, state.Position{}, err
	}
	_, hard, entries, err := log.ReadAll()
	if err != nil {
		return nil, nil, state.Position{}, errors.Join(err, log.Close())
	}
	at := state.Position{Term: last.GetTerm(), Index: last.GetIndex(), Committed: hard.GetCommit()}
	if n := len(entries); n > 0 {
		at.Term, at.Index = entries[n-1].GetTerm(), entries[n-1].GetIndex()
	}
	return log, hard, at, nil
}

// Locate reads how far the log goes. The member may be running.
func Locate(dir datadir.Dir) (state.Position, error) {
	log, _, at, err := readLog(dir, wal.OpenForRead)
	if err != nil {
		return at, err
	}
	// A learner that waits for its first snapshot has a log and a database, both empty.
	if _ = log.Close(); at.Index == 0 {
		return at, errors.New("it never caught up")
	}
	at.Progress = dir.Progress()
	return at, nil
}

// Extract stages a stopped member's own data, with all of its log applied. etcd's own way to force a new
// cluster drops the entries that the member does not know to be committed, which may have been acknowledged.
func Extract(dir datadir.Dir) error {
	work, err := scratch(dir)
	if err != nil {
		return err
	}
	if err := errors.Join(os.CopyFS(etcddir.ToSnapDir(work.Data), os.DirFS(etcddir.ToSnapDir(dir.Data))), os.CopyFS(work.WAL(), os.DirFS(dir.WAL()))); err != nil {
		return err
	}
	wal.Repair(zap.NewNop(), work.WAL())
	log, state, at, err := readLog(work, wal.Open)
	if err != nil {
		return err
	}
	state.Commit, state.Term = new(at.Index), new(max(state.GetTerm(), at.Term))
	if err := errors.Join(log.Save(state, nil), log.Close()); err != nil {
		return err
	}
	if err := replay(work, at.Index); err != nil {
		return err
	}
	return errors.Join(os.Rename(work.DB(), File(dir, OwnData)), atomicfile.SyncDir(filepath.Dir(File(dir, OwnData))))
}

// replay applies the log by running etcd without a port or a certificate, so it talks to nobody. Committed entries need no leader.
func replay(dir datadir.Dir, index uint64) error {
	cfg := etcdconfig.New(dir, state.Settings{Quota: noQuota}, zap.NewNop())
	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return err
	}
	defer etcd.Close()
	// If the log ends at a snapshot there is nothing to apply, and on a learner ApplyWait would never return.
	if applied, _ := schema.ReadConsistentIndex(etcd.Server.Backend().ReadTx()); applied >= index {
		return nil
	}
	select {
	case <-etcd.Server.ApplyWait(index):
		return nil
	case <-etcd.Server.StopNotify():
		return errors.New("etcd stopped before it had applied its log")
	}
}
