package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// uploadStall is how long the sender of a snapshot may fall silent.
const uploadStall = 30 * time.Second

func (a *Agent) routeRestore(mux *http.ServeMux) {
	agentapi.Stage.Handle(mux, uploadStall, a.stage)
	agentapi.Locate.Handle(mux, a.locate)
	agentapi.BeginRestore.Accept(mux, a.beginRestore)
}

func (a *Agent) stage(digest string, size int64, snapshot io.Reader) error {
	if !a.staging.TryLock() {
		return fail.Unsafe.Errorf("another snapshot is being sent to %s; let that restore end", a.Name())
	}
	defer a.staging.Unlock()
	if restore.Staged(a.dir(), digest) {
		return nil
	}
	// What an unfinished restore has staged is kept until a new one has taken its place.
	if a.State().Restore == nil {
		if err := restore.Clear(a.dir()); err != nil {
			return err
		}
	}
	return restore.Stage(a.dir(), digest, size, snapshot)
}

func (a *Agent) locate(ctx context.Context, _ rpc.None) (state.Position, error) {
	dir, cluster := a.dir(), a.Record().Cluster
	var at state.Position
	var err error
	if _, stopped := a.Member(); stopped != nil {
		contents := dir.Inspect()
		if ancestor, known := a.State().Ancestor(contents.Cluster); known {
			cluster = ancestor
		}
		switch {
		case contents.State == host.Unusable:
			return state.Position{Host: a.Name(), Obstacle: contents.Problem}, nil
		case contents.State != host.Intact:
			err = errors.New(cmp.Or(contents.Problem, "it has no data"))
		case contents.Cluster != cluster.ID:
			err = fmt.Errorf("its data is of cluster %s", contents.Cluster)
		default:
			_, err = process.CallIsolated(ctx, a.opts.Log, process.Verify, dir)
		}
	}
	if err == nil {
		at, err = process.CallIsolated(ctx, a.opts.Log, process.Locate, dir)
	}
	switch at.Host, at.Generation = a.Name(), cluster.Generation; {
	case errors.Is(err, process.ErrNotRun):
		at.Obstacle = "its data could not be checked: " + err.Error()
	case err != nil:
		at.Problem = err.Error()
	default:
		if err := restore.CheckRoomToExtract(dir); err != nil {
			at.Obstacle = err.Error()
		}
	}
	return at, nil
}

// beginRestore is the fence: once the new cluster state is on this host's disk, it never runs its old member again.
func (a *Agent) beginRestore(ctx context.Context, d state.ClusterState) error {
	hasQuorum := func() bool {
		r, _ := a.Report(ctx, state.ReportRequest{})
		return r.Member != nil && r.Member.Fresh
	}
	// Once the seed is in the cluster state, nothing clears what is staged.
	a.staging.Lock()
	defer a.staging.Unlock()
	switch old := a.State().Cluster; {
	case d.Restore == nil || !old.Follows(d.Cluster):
		return fail.Unsafe.Errorf("%s follows another restore; see \"etcdpivot status\"", a.Name())
	case old == d.Cluster || d.Restore.Host != a.Name():
	case d.Restore.Digest != "" && !restore.Staged(a.dir(), d.Restore.Digest):
		return fail.Unsafe.Errorf("the snapshot is no longer staged on %s, and nothing was changed; run restore again", a.Name())
	case d.Restore.Digest == "" && hasQuorum():
		return fail.Unsafe.Errorf("the quorum has come back, and nothing was changed")
	default:
		return a.becomeSeed(ctx, d)
	}
	a.adopt(d)
	return nil
}

// becomeSeed is the last moment at which a restore can be refused. Unlike any other cluster state,
// this one is in force only once it is on disk: no other host has it yet.
func (a *Agent) becomeSeed(ctx context.Context, d state.ClusterState) error {
	a.adopting.Lock()
	defer a.adopting.Unlock()
	d.Config.Default()
	switch addr, err := a.addressUnder(d.Config); {
	case err != nil:
		return fail.Unsafe.Errorf("nothing was changed, for %s cannot start the new cluster: %w", a.Name(), err)
	case addr != d.Restore.Address:
		return fail.Unsafe.Errorf("nothing was changed, for %s takes part as %s, not as %s; name that address", a.Name(), addr, d.Restore.Address)
	case !a.admits(d):
		return fail.Unsafe.Errorf("nothing was changed, for %s has been a member of cluster %s", a.Name(), a.Record().Cluster.ID)
	}
	if err := a.disk.do(context.WithoutCancel(ctx), func() error { return a.writeDesired(d) }); err != nil {
		return fail.Unsafe.Errorf("nothing was changed, for %s cannot record the new cluster: %w; make that disk writable, with room", a.Name(), err)
	}
	a.putInForce(d)
	return nil
}

// superseded reports whether the host's member is of a cluster that a restore has replaced. The lock is held.
func (a *Agent) superseded() bool { return a.record.Cluster.Generation < a.desired.Cluster.Generation }

func (a *Agent) isSuperseded() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.superseded()
}

// startRestored makes this host the first member of a restored cluster. Each part may be done again after a crash.
func (l *supervisor) startRestored(ctx context.Context, d state.ClusterState) error {
	l.setPhase(state.Starting, "")
	fault.Point("fenced")
	if err := l.updateRecord(func(r *state.Record) { r.Restoring = d.Cluster.ID }); err != nil {
		return err
	}
	s := d.Restore
	if s.Digest == "" && !restore.Staged(l.dir(), restore.Own) {
		if _, err := process.CallIsolated(ctx, l.opts.Log, process.Extract, l.dir()); err != nil {
			return fmt.Errorf("recovering from its data: %w; this is tried again, so make room if the disk is full, and only if the data is to blame, restore a snapshot", err)
		}
		fault.Point("extracted")
	}
	why := fmt.Sprintf("the cluster was replaced by %s", d.Cluster.ID)
	return l.activateSnapshot(ctx, restore.Activation{Digest: s.Digest, Token: s.Token, PeerURL: api.URL(s.Address, d.Config.Ports.Peer), Revision: s.Revision, Why: why})
}

func (l *supervisor) activateSnapshot(ctx context.Context, p restore.Activation) error {
	p.Dir, p.Name = l.dir(), l.Name()
	if _, err := process.CallIsolated(ctx, l.opts.Log, process.ActivateSnapshot, p); err != nil {
		return fmt.Errorf("restoring: %w", err)
	}
	fault.Point("planted")
	l.crashes = crashes{}
	l.clusterChanged.Notify()
	return nil
}
