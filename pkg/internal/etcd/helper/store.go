package helper

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/archive"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// routeBackups serves the calls to a helper process that touch the backup store.
func routeBackups(mux *http.ServeMux) {
	process.Save.Handle(mux, save)
	var archiver atomic.Pointer[archive.Archiver]
	process.Archive.Accept(mux, func(_ context.Context, r process.BackupRequest) error {
		a, err := archive.NewArchiver(memberOf(r), r.Options)
		if err == nil {
			archiver.Store(a)
			// It ends with the process.
			go a.Run(context.Background())
		}
		return err
	})
	process.ArchiveState.Handle(mux, func(_ context.Context, clockOffset time.Duration) (state.ArchiveState, error) {
		return archiver.Load().State(clockOffset), nil
	})
	process.Drill.Handle(mux, drill)
	process.Look.Handle(mux, look)
	process.Tidy.Accept(mux, backup.Tidy)
	process.Copy.Accept(mux, copySnapshot)
	process.ListStore.Handle(mux, func(ctx context.Context, shelf backup.Shelf) ([]state.StoredFile, error) {
		return shelf.List(ctx, true)
	})
	process.ReadStore.HandleStream(mux, func(ctx context.Context, r process.ReadRequest, w http.ResponseWriter) error {
		content, err := r.Shelf.Read(ctx, r.Name)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(w, content)
		return err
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

func save(ctx context.Context, r process.BackupRequest) (reply process.SaveReply, _ error) {
	var err error
	if source := backup.FromMember(r.Address, r.Ports.Client, r.Credentials); r.Options.Policy.Window == 0 {
		reply.Saved, err = backup.Save(ctx, source, r.Options)
	} else {
		member := memberOf(r)
		defer member.client.Close()
		reply.Saved, err = archive.SaveBase(ctx, source, member, r.Options)
	}
	if err != nil {
		reply.Failure = err.Error()
	}
	return reply, nil
}

func drill(ctx context.Context, r process.DrillRequest) (int64, error) {
	library, err := backup.OpenLibrary(r.Shelf)
	if err != nil {
		return 0, err
	}
	defer library.Close()
	if library, err = library.Browse(ctx, r.Shelf.Origin); err != nil {
		return 0, err
	}
	library.Catalog = library.Of(r.Shelf.Origin.Lineage)
	snapshot, err := archive.OpenAt(ctx, library, catalog.Point{}, r.Options)
	if err != nil {
		return 0, err
	}
	return snapshot.Revision, snapshot.Close()
}

// look leaves the comparison to the next time if the member cannot answer now.
func look(ctx context.Context, r process.BackupRequest) (looked process.Looked, err error) {
	const memberLimit = time.Second
	if looked.Files, err = r.Options.List(ctx, false); err != nil {
		return looked, err
	}
	member, live := memberOf(r), r.Options.Origin
	defer member.client.Close()
	ctx, cancel := context.WithTimeout(ctx, memberLimit)
	defer cancel()
	own := catalog.Read(live, time.Now(), catalog.Listing{Files: looked.Files}).Of(live.Lineage)
	looked.Fork, err = archive.FindFork(ctx, own, live, member)
	looked.Compared = err == nil
	return looked, nil
}

func copySnapshot(ctx context.Context, r process.CopyRequest) error {
	client := agentapi.NewClient(r.Credentials, r.Ports.Agent, pki.AnyHost)
	defer client.Close()
	content, err := agentapi.ReadStore.Open(ctx, client.To(r.Listing.Host, r.From), r.Name)
	if err != nil {
		return err
	}
	defer content.Close()
	return backup.Copy(ctx, r.Name, r.Listing, content, r.Options)
}

// ownMember reaches the host's member at its peer port, which stays open through a drain.
type ownMember struct {
	client  *agentapi.Client
	conn    rpc.Conn
	cluster api.ID
}

func memberOf(r process.BackupRequest) ownMember {
	client := agentapi.NewClient(r.Credentials, r.Ports.Peer, pki.AnyHost)
	return ownMember{client, client.ToAny(r.Address.String()), r.Options.Origin.ID}
}

func (m ownMember) Changes(ctx context.Context, from int64) (state.Changes, error) {
	return agentapi.Changes.Call(ctx, m.conn, state.ChangesRequest{Cluster: m.cluster, From: from})
}

func (m ownMember) Hash(ctx context.Context, revision int64) (uint64, error) {
	return agentapi.Digest.Call(ctx, m.conn, revision)
}

func (m ownMember) Holds(ctx context.Context, tip state.Tip) (bool, error) {
	// This fails unless the member is of the cluster that the caller means.
	if _, err := m.Changes(ctx, 0); err != nil {
		return false, err
	}
	return agentapi.Holds.Call(ctx, m.conn, tip)
}
