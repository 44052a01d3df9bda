package server

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// routeArchive serves what the archiver asks of a member.
func (m *member) routeArchive(mux *http.ServeMux) {
	agentapi.Changes.Handle(mux, func(ctx context.Context, req state.ChangesRequest) (state.Changes, error) {
		if own := api.ID(m.etcd.Cluster().ID()); own != req.Cluster {
			return state.Changes{}, fail.Stale.Errorf("the member belongs to cluster %s", own)
		}
		if m.disowned() {
			return state.Changes{}, m.vouch(ctx)
		}
		return changes.Read(m.etcd, req.From)
	})
	agentapi.Digest.Handle(mux, func(ctx context.Context, revision int64) (uint64, error) {
		ctx, cancel := m.beginScan(ctx)
		defer cancel()
		sum, err := changes.Hash(ctx, m.etcd, revision)
		if err != nil {
			return 0, err
		}
		// A hash of damaged data would make every later point of the archive fail its check.
		return sum, m.vouch(ctx)
	})
}

// routeBackups serves the calls to a helper process that touch the backup store.
func routeBackups(mux *http.ServeMux) {
	process.Save.Handle(mux, save)
	var archiver atomic.Pointer[backup.Archiver]
	process.Archive.Accept(mux, func(_ context.Context, r process.BackupRequest) error {
		a, err := backup.NewArchiver(r.Store, memberOf(r), r.Archive.Cluster, r.Archive.Interval, r.Options)
		if err == nil {
			archiver.Store(a)
			// It ends with the process.
			go a.Run(context.Background())
		}
		return err
	})
	process.ArchiveState.Handle(mux, func(context.Context, rpc.None) (state.ArchiveState, error) { return archiver.Load().State(), nil })
	process.Drill.Handle(mux, func(ctx context.Context, r process.DrillRequest) (int64, error) {
		snapshot, err := backup.OpenAt(ctx, r.Store, r.Cluster, backup.Point{}, r.Options)
		if err != nil {
			return 0, err
		}
		return snapshot.Revision, snapshot.Close()
	})
	process.ListSnapshots.Handle(mux, func(ctx context.Context, r process.BackupRequest) ([]backup.Info, error) {
		return backup.List(ctx, r.Store, r.Options.Cluster, r.Options.S3)
	})
	probe := func(p state.StoreProbe) string {
		return filepath.Join(p.Dir, ".etcdpivot-probe-"+filepath.Base(p.Name))
	}
	process.WriteProbe.Accept(mux, func(_ context.Context, p state.StoreProbe) error {
		return atomicfile.Write(probe(p), nil, atomicfile.Secret)
	})
	process.RemoveProbe.Accept(mux, func(_ context.Context, p state.StoreProbe) error { return os.Remove(probe(p)) })
	process.SeesProbe.Handle(mux, func(_ context.Context, p state.StoreProbe) (bool, error) {
		_, err := os.Stat(probe(p))
		if errors.Is(err, fs.ErrNotExist) {
			return false, nil
		}
		return err == nil, err
	})
}

func save(ctx context.Context, r process.BackupRequest) (saved process.SaveReply, _ error) {
	var err error
	if source := backup.FromMember(r.Address, r.Ports.Client, r.Credentials); r.Archive.Cluster == 0 {
		saved.Info, err = backup.Save(ctx, r.Store, source, r.Options)
	} else {
		saved.Info, err = backup.SaveBase(ctx, r.Store, source, memberOf(r), r.Archive.Cluster, r.Options)
	}
	if err != nil {
		saved.Failure = err.Error()
	}
	return saved, nil
}

// ownMember reaches the host's member at its peer port, which stays open through a drain.
type ownMember struct {
	conn    rpc.Conn
	cluster api.ID
}

func memberOf(r process.BackupRequest) ownMember {
	client := agentapi.NewClient(r.Credentials, r.Ports.Peer, pki.AnyHost)
	return ownMember{client.ToAny(r.Address.String()), r.Archive.Cluster}
}

func (m ownMember) Changes(ctx context.Context, from int64) (state.Changes, error) {
	return agentapi.Changes.Call(ctx, m.conn, state.ChangesRequest{Cluster: m.cluster, From: from})
}

func (m ownMember) Hash(ctx context.Context, revision int64) (uint64, error) {
	return agentapi.Digest.Call(ctx, m.conn, revision)
}
