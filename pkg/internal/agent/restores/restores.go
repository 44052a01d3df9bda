// Package restores answers the calls of "etcdpivot restore" and "etcdpivot recover": it stages a snapshot, says how far
// the host's log goes, and fences the old cluster. The supervisor then starts the new one.
package restores

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// uploadStall is how long the sender of a snapshot may fall silent.
	uploadStall = 30 * time.Second
	// progressLimit allows for the start of a member with a large database.
	progressLimit = 10 * time.Second
	// trimLimit bounds the wait for room, so that a disk that hangs still gets its refusal soon.
	trimLimit = 20 * time.Second
)

// Handler owns the snapshot that is staged on the host.
type Handler struct {
	Store *hoststate.Store
	// Member fails unless a member runs. HasQuorum reports whether it has just proved itself current.
	Member    func() (rpc.Conn, error)
	HasQuorum func(context.Context) bool
	// AddressUnder returns the address that the host takes under a config.
	AddressUnder func(api.Cluster) (netip.Addr, error)
	// AwaitTrimming returns once the data that was set aside takes no more room than it needs.
	AwaitTrimming func(context.Context) error
	// Log receives the log of the processes that read the data.
	Log io.Writer

	// staging is held while a snapshot is received, and while one is relied on or removed.
	staging sync.Mutex
}

// Route adds the calls to the agent's API.
func (h *Handler) Route(mux *http.ServeMux) {
	agentapi.Stage.Handle(mux, uploadStall, h.stage)
	agentapi.Locate.Handle(mux, h.locate)
	agentapi.BeginRestore.Accept(mux, h.begin)
}

func (h *Handler) stage(digest string, size int64, snapshot io.Reader) error {
	if !h.staging.TryLock() {
		return fail.Unsafe.Errorf("another snapshot is being sent to %s; let that restore end", h.Store.Name())
	}
	defer h.staging.Unlock()
	if restore.Staged(h.Store.Dir(), digest) {
		return nil
	}
	// What an unfinished restore has staged is kept until a new one has taken its place.
	if h.Store.State().Restore == nil {
		if err := restore.Clear(h.Store.Dir()); err != nil {
			return err
		}
	}
	if err := h.awaitRoom(context.Background(), func() error { return restore.CheckRoomToStage(h.Store.Dir(), size) }); err != nil {
		return err
	}
	return restore.Stage(h.Store.Dir(), digest, size, snapshot)
}

// awaitRoom keeps a rescue from being refused for room that the agent is about to free by itself.
func (h *Handler) awaitRoom(ctx context.Context, check func() error) error {
	if check() == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, trimLimit)
	defer cancel()
	unfinished := h.AwaitTrimming(ctx)
	err := check()
	if err != nil && unfinished != nil {
		return fmt.Errorf("%w. That data is still being trimmed, so first try again in a minute", err)
	}
	return err
}

func (h *Handler) locate(ctx context.Context, _ rpc.None) (state.Position, error) {
	dir, cluster := h.Store.Dir(), h.Store.Record().Cluster
	var at state.Position
	var err error
	if _, idle := h.Member(); idle != nil {
		contents := dir.Inspect()
		var known bool
		switch cluster, known = h.Store.Facts().ClusterOf(contents.Cluster); {
		case contents.State == host.Unusable:
			return state.Position{Host: h.Store.Name(), Obstacle: contents.Problem}, nil
		case contents.State != host.Intact:
			err = errors.New(cmp.Or(contents.Problem, "it has no data"))
		case !known:
			err = fmt.Errorf("its data is of cluster %s", contents.Cluster)
		default:
			_, err = process.CallIsolated(ctx, h.Log, process.Verify, dir)
		}
	}
	if err == nil {
		at, err = process.CallIsolated(ctx, h.Log, process.Locate, dir)
	}
	if err == nil && at.Revision == 0 {
		at.Progress = h.progress(ctx)
	}
	switch at.Host, at.Generation = h.Store.Name(), cluster.Generation; {
	case errors.Is(err, process.ErrInterrupted):
		at.Obstacle = "its data could not be checked: " + err.Error()
	case err != nil:
		at.Problem = err.Error()
	default:
		if err := h.awaitRoom(ctx, func() error { return restore.CheckRoomToExtract(dir) }); err != nil {
			at.Obstacle = err.Error()
		}
	}
	return at, nil
}

// progress asks the member, which may be starting.
func (h *Handler) progress(ctx context.Context) state.Progress {
	ctx, cancel := context.WithTimeout(ctx, progressLimit)
	defer cancel()
	for {
		if etcd, err := h.Member(); err == nil {
			if progress, err := process.Progress.Call(ctx, etcd, rpc.None{}); err == nil {
				return progress
			}
		}
		if !wake.Sleep(ctx, progressLimit/100) {
			return state.Progress{}
		}
	}
}

func (h *Handler) begin(ctx context.Context, req state.RestoreRequest) error {
	d := req.ClusterState
	// Once the restore is in the cluster state, nothing clears what is staged.
	h.staging.Lock()
	defer h.staging.Unlock()
	var own host.RestoreFacts
	if r := d.Restore; r != nil && r.Host == h.Store.Name() {
		d.Config.Default()
		own.Staged, own.HasQuorum = r.Digest != "" && restore.Staged(h.Store.Dir(), r.Digest), r.Digest == "" && h.HasQuorum(ctx)
		own.Address, own.AddressErr = h.AddressUnder(d.Config)
	}
	return h.Store.BeginRestore(d, own)
}

// ClearStaged removes a snapshot that is no longer needed, now that a member has started.
func (h *Handler) ClearStaged() {
	if !h.staging.TryLock() {
		return
	}
	defer h.staging.Unlock()
	if h.Store.Facts().Superseded() {
		return
	}
	err := restore.Clear(h.Store.Dir())
	if _, missing := os.Lstat(string(h.Store.Bundle.FoundingSnapshotFile())); missing == nil {
		err = errors.Join(err, os.Remove(string(h.Store.Bundle.FoundingSnapshotFile())))
	}
	if err != nil {
		klog.ErrorS(err, "Cannot remove the staged snapshot")
	}
}
