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
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/seed"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

// uploadStall is how long the sender of a snapshot may fall silent.
const uploadStall = 30 * time.Second

func (a *Agent) routeRestore(mux *http.ServeMux) {
	wire.Stage.Handle(mux, uploadStall, a.stage)
	wire.Locate.Handle(mux, a.locate)
	wire.Refound.Accept(mux, a.refound)
}

func (a *Agent) stage(digest string, size int64, snapshot io.Reader) error {
	if !a.staging.TryLock() {
		return fail.Unsafe.Errorf("another snapshot is being sent to %s; let that restore end", a.Name())
	}
	defer a.staging.Unlock()
	if seed.Staged(a.dir(), digest) {
		return nil
	}
	// What an unfinished restore has staged is kept until a new one has taken its place.
	if a.Desired().Seed == nil {
		if err := seed.Clear(a.dir()); err != nil {
			return err
		}
	}
	return seed.Stage(a.dir(), digest, size, snapshot)
}

func (a *Agent) locate(ctx context.Context, _ rpc.None) (plan.Position, error) {
	dir, cluster := a.dir(), a.Record().Cluster
	var at plan.Position
	var err error
	if _, stopped := a.Member(); stopped != nil {
		contents := dir.Inspect()
		if ancestor, known := a.Desired().Ancestor(contents.Cluster); known {
			cluster = ancestor
		}
		switch {
		case contents.State == datadir.Unusable:
			return plan.Position{Host: a.Name(), Obstacle: contents.Problem}, nil
		case contents.State != datadir.Intact:
			err = errors.New(cmp.Or(contents.Problem, "it has no data"))
		case contents.Cluster != cluster.ID:
			err = fmt.Errorf("its data is of cluster %s", contents.Cluster)
		default:
			_, err = member.Apart(ctx, a.opts.Log, member.Verify, dir)
		}
	}
	if err == nil {
		at, err = member.Apart(ctx, a.opts.Log, member.Locate, dir)
	}
	switch at.Host, at.Generation = a.Name(), cluster.Generation; {
	case errors.Is(err, member.ErrNotRun):
		at.Obstacle = "its data could not be checked: " + err.Error()
	case err != nil:
		at.Problem = err.Error()
	default:
		if err := seed.CheckRoomToExtract(dir); err != nil {
			at.Obstacle = err.Error()
		}
	}
	return at, nil
}

// refound is the fence: once the new Desired is on this host's disk, it never runs its old member again.
func (a *Agent) refound(ctx context.Context, d plan.Desired) error {
	hasQuorum := func() bool {
		r, _ := a.Report(ctx, wire.ReportRequest{})
		return r.Member != nil && r.Member.Fresh
	}
	// Once the seed is in Desired, nothing clears what is staged.
	a.staging.Lock()
	defer a.staging.Unlock()
	switch old := a.Desired().Cluster; {
	case d.Seed == nil || !old.Follows(d.Cluster):
		return fail.Unsafe.Errorf("%s follows another restore; see \"etcdpivot status\"", a.Name())
	case old == d.Cluster || d.Seed.Host != a.Name():
	case d.Seed.Digest != "" && !seed.Staged(a.dir(), d.Seed.Digest):
		return fail.Unsafe.Errorf("the snapshot is no longer staged on %s, and nothing was changed; run restore again", a.Name())
	case d.Seed.Digest == "" && hasQuorum():
		return fail.Unsafe.Errorf("the quorum has come back, and nothing was changed")
	default:
		return a.becomeSeed(ctx, d)
	}
	a.adopt(d)
	return nil
}

// becomeSeed is the last moment at which a restore can be refused. Unlike any other Desired,
// this one is in force only once it is on disk: no other host has it yet.
func (a *Agent) becomeSeed(ctx context.Context, d plan.Desired) error {
	a.adopting.Lock()
	defer a.adopting.Unlock()
	d.Config.Default()
	switch addr, err := a.addressUnder(d.Config); {
	case err != nil:
		return fail.Unsafe.Errorf("nothing was changed, for %s cannot start the new cluster: %w", a.Name(), err)
	case addr != d.Seed.Address:
		return fail.Unsafe.Errorf("nothing was changed, for %s takes part as %s, not as %s; name that address", a.Name(), addr, d.Seed.Address)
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

// sow makes this host the first member of a restored cluster. Each part may be done again after a crash.
func (l *life) sow(ctx context.Context, d plan.Desired) error {
	l.setPhase(plan.Starting, "")
	fault.Point("fenced")
	if err := l.updateRecord(func(r *bundle.Record) { r.Restoring = d.Cluster.ID }); err != nil {
		return err
	}
	s := d.Seed
	if s.Digest == "" && !seed.Staged(l.dir(), seed.Own) {
		if _, err := member.Apart(ctx, l.opts.Log, member.Extract, l.dir()); err != nil {
			return fmt.Errorf("recovering from its data: %w; this is tried again, so make room if the disk is full, and only if the data is to blame, restore a snapshot", err)
		}
		fault.Point("extracted")
	}
	why := fmt.Sprintf("the cluster was replaced by %s", d.Cluster.ID)
	return l.plant(ctx, seed.Planting{Digest: s.Digest, Token: s.Token, PeerURL: api.URL(s.Address, d.Config.Ports.Peer), Revision: s.Revision, Why: why})
}

func (l *life) plant(ctx context.Context, p seed.Planting) error {
	p.Dir, p.Name = l.dir(), l.Name()
	if _, err := member.Apart(ctx, l.opts.Log, member.Plant, p); err != nil {
		return fmt.Errorf("restoring: %w", err)
	}
	fault.Point("planted")
	l.crashes = crashes{}
	l.news.Notify()
	return nil
}
