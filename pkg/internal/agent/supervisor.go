package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/server"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/survey"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// retireGrace is how long a removed bootstrap host stays to publish its own removal.
const retireGrace = 15 * time.Second

var errRetired = errors.New("the bootstrap member has been removed")

// supervisor takes a host from one member to the next: judge the data, follow the verdict, and again.
type supervisor struct {
	*Agent
	address netip.Addr
	// idle is a member process that holds the peer port and has not started etcd.
	idle    *process.Process
	crashes crashes
}

// invitation is a Join step on its way to the goroutine that may act on it.
type invitation struct {
	state.Fenced[state.Invitation]
	recorded chan error
}

func (l *supervisor) run(ctx context.Context) error {
	defer l.dropIdle()
	for ctx.Err() == nil {
		epoch := l.clusterChanged.Epoch()
		facts, verdict, err := l.judge(ctx)
		if err == nil && ctx.Err() == nil {
			err = l.follow(ctx, facts, verdict)
		}
		if errors.Is(err, errRetired) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			l.setPhase(state.Blocked, err.Error())
			// What it waits for is often another host's doing. The sleep bounds how often the others are asked.
			wake.Sleep(ctx, blockedPause/20)
			l.clusterChanged.Wait(ctx, epoch, blockedPause)
		}
	}
	return nil
}

func (l *supervisor) judge(ctx context.Context) (host.Facts, host.Verdict, error) {
	disowned, err := l.bundle.SetAsideFile().ReadOrZero()
	if err != nil {
		return host.Facts{}, host.Verdict{}, err
	}
	f := host.Facts{Name: l.Name(), State: l.State(), Record: l.Record(), Dir: l.dir().Inspect(), SetAsideLabel: disowned}
	f.Dir = l.diagnose(ctx, f.Dir, disowned)
	// A founder's first entry is its membership. Without it etcd would start, and wait for ever for a voter.
	if f.Record.FoundingToken != "" && f.Dir.State == host.Intact && l.dir().LogIsBlank() {
		f.Dir.State, f.Dir.Problem = host.Corrupt, "its log has no entry"
	}
	l.mu.Lock()
	l.hasData = f.HasData()
	l.mu.Unlock()
	// A new node is not kept waiting for hosts that may not exist yet: it only ever joins by invitation.
	if v := host.Decide(f); v.Action == host.Join && f.Name != api.BootstrapName || v.Action == host.Retire {
		return f, v, nil
	}
	f = survey.Hosts(ctx, f, l.client, l.opts.Join)
	l.adopt(f.State)
	// An announcement may have brought word of a cluster meanwhile.
	f = f.Under(l.State())
	return f, host.Decide(f), nil
}

func (l *supervisor) follow(ctx context.Context, f host.Facts, v host.Verdict) error {
	switch v.Action {
	case host.Found:
		return l.found(ctx)
	case host.StartRestored:
		return l.startRestored(ctx, f.State)
	case host.Join:
		return l.awaitInvitation(ctx)
	case host.Start:
		return l.restart(ctx, f)
	case host.SetAside:
		return l.setAside(v.Why)
	case host.Retire:
		return l.retire(ctx, v.Why)
	default:
		return errors.New(v.Why)
	}
}

func (l *supervisor) found(ctx context.Context) error {
	seeded := restore.Staged(l.dir(), restore.Founding)
	if file, expected, err := l.bundle.FoundingSnapshotFile().Read(); err != nil {
		return err
	} else if expected && !seeded {
		return fmt.Errorf("the cluster is to be founded from %s, but there is no %s; run restore again with this data directory, or remove %s to found an empty one",
			file, restore.File(l.dir(), restore.Founding), l.bundle.FoundingSnapshotFile())
	}
	// A new token each time: with the same one, two foundings would get the same cluster ID.
	token := rand.Text()
	cluster, id, err := server.FoundingIDs(l.host(), token)
	if err != nil {
		return err
	}
	err = l.updateRecord(func(r *state.Record) {
		r.Cluster, r.MemberID, r.FoundingToken = state.Identity{Lineage: cluster, ID: cluster}, id, token
	})
	if err != nil {
		return err
	}
	fault.Point("founding")
	if seeded {
		peer := api.URL(l.address, l.State().Config.Ports.Peer)
		return l.activateSnapshot(ctx, restore.Activation{Digest: restore.Founding, Token: token, PeerURL: peer, Revision: restore.Revision(0, fault.Now())})
	}
	return l.runMember(ctx, process.Launch{FoundingToken: token})
}

func (l *supervisor) restart(ctx context.Context, f host.Facts) error {
	if f.Dir.Member != f.Record.MemberID || f.Dir.Cluster != f.Record.Cluster.ID {
		// It was just restored, or the quorum has vouched for data that the host had no record of.
		if err := l.updateRecord(func(r *state.Record) { r.Cluster, r.MemberID = f.State.Cluster, f.Dir.Member }); err != nil {
			return err
		}
	}
	if err := version.Fits(fault.EtcdVersion(), f.Record.Etcd); err != nil {
		return fmt.Errorf("%w; put the binary or image that ran before back", err)
	}
	return l.runMember(ctx, process.Launch{})
}

func (l *supervisor) awaitInvitation(ctx context.Context) error {
	epoch := l.adopted.Epoch()
	if err := l.ensureIdle(ctx); err != nil {
		return err
	}
	l.setPhase(state.NoData, "")
	select {
	case inv := <-l.invitations:
		// This is checked here, since an invitation may have waited through that member's whole life.
		if had := l.Record().MemberID; had == inv.Value.Member {
			inv.recorded <- fail.Stale.Errorf("%s has run member %s before", l.Name(), had)
			return nil
		}
		err := l.updateRecord(func(r *state.Record) {
			r.Cluster, r.MemberID, r.FoundingToken = inv.Fence.Cluster, inv.Value.Member, ""
		})
		if err == nil {
			l.setPhase(state.Starting, "")
			fault.Point("invited")
		}
		if inv.recorded <- err; err != nil {
			return err
		}
		return l.runMember(ctx, process.Launch{Sponsor: inv.Value.Sponsor})
	case <-l.idle.Exited():
		l.idle = nil
	case <-l.adopted.Since(epoch):
	case <-time.After(upkeepInterval):
	case <-ctx.Done():
	}
	return nil
}

func (l *supervisor) setAside(why string) error {
	where, err := l.dir().SetAside(why, time.Now())
	if err != nil {
		return fmt.Errorf("setting the data aside: %w", err)
	}
	klog.Warningf("The data has been set aside in %s: %s", where, why)
	l.crashes = crashes{}
	return l.forgetDisowned()
}

// forgetDisowned makes the operator's word good for one time only.
func (l *supervisor) forgetDisowned() error {
	// On a disk that is read-only or frozen, removing a file that is not there would fail or hang.
	if _, err := os.Lstat(string(l.bundle.SetAsideFile())); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.Remove(string(l.bundle.SetAsideFile()))
}

func (l *supervisor) retire(ctx context.Context, why string) error {
	l.dropIdle()
	epoch := l.adopted.Epoch()
	l.setPhase(state.Retired, why)
	if l.Name() != api.BootstrapName {
		l.adopted.Wait(ctx, epoch, time.Minute)
		return nil
	}
	grace, cancel := context.WithTimeout(ctx, retireGrace)
	defer cancel()
	for !l.State().Installed && l.adopted.Wait(grace, epoch, retireGrace) {
		epoch = l.adopted.Epoch()
	}
	if err := l.updateRecord(func(r *state.Record) { r.Retired = true }); err != nil {
		return err
	}
	return errRetired
}
