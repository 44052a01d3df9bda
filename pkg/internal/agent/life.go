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
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/seed"
	"github.com/etcdpivot/etcdpivot/pkg/internal/survey"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

// retireGrace is how long a removed bootstrap host stays to publish its own removal.
const retireGrace = 15 * time.Second

var errRetired = errors.New("the bootstrap member has been removed")

// life takes a host from one member to the next: judge the data, follow the verdict, and again.
type life struct {
	*Agent
	address netip.Addr
	// idle is a member process that holds the peer port and has not started etcd.
	idle    *member.Process
	crashes crashes
}

// invitation is a Join step on its way to the goroutine that may act on it.
type invitation struct {
	wire.Fenced[wire.Invitation]
	recorded chan error
}

func (l *life) run(ctx context.Context) error {
	defer l.dropIdle()
	for ctx.Err() == nil {
		epoch := l.news.Epoch()
		facts, verdict, err := l.judge(ctx)
		if err == nil && ctx.Err() == nil {
			err = l.follow(ctx, facts, verdict)
		}
		if errors.Is(err, errRetired) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			l.setPhase(plan.Blocked, err.Error())
			// What it waits for is often another host's doing. The sleep bounds how often the others are asked.
			wake.Sleep(ctx, blockedPause/20)
			l.news.Wait(ctx, epoch, blockedPause)
		}
	}
	return nil
}

func (l *life) judge(ctx context.Context) (datadir.Facts, datadir.Verdict, error) {
	disowned, err := l.bundle.DisownedFile().ReadOrZero()
	if err != nil {
		return datadir.Facts{}, datadir.Verdict{}, err
	}
	f := datadir.Facts{Host: l.Name(), Desired: l.Desired(), Record: l.Record(), Dir: l.dir().Inspect(), Disowned: disowned}
	f.Dir = l.diagnose(ctx, f.Dir, disowned)
	// A founder's first entry is its membership. Without it etcd would start, and wait for ever for a voter.
	if f.Record.FoundingToken != "" && f.Dir.State == datadir.Intact && l.dir().LogIsBlank() {
		f.Dir.State, f.Dir.Problem = datadir.Corrupt, "its log has no entry"
	}
	l.mu.Lock()
	l.hasData = f.HasData()
	l.mu.Unlock()
	// A new node is not kept waiting for hosts that may not exist yet: it only ever joins by invitation.
	if v := datadir.Decide(f); v.Action == datadir.Join && f.Host != api.BootstrapName || v.Action == datadir.Retire {
		return f, v, nil
	}
	f = survey.Hosts(ctx, f, l.client, l.opts.Join)
	l.adopt(f.Desired)
	// An announcement may have brought word of a cluster meanwhile.
	f = f.Under(l.Desired())
	return f, datadir.Decide(f), nil
}

func (l *life) follow(ctx context.Context, f datadir.Facts, v datadir.Verdict) error {
	switch v.Action {
	case datadir.Found:
		return l.found(ctx)
	case datadir.Sow:
		return l.sow(ctx, f.Desired)
	case datadir.Join:
		return l.awaitInvitation(ctx)
	case datadir.Start:
		return l.restart(ctx, f)
	case datadir.SetAside:
		return l.setAside(v.Why)
	case datadir.Retire:
		return l.retire(ctx, v.Why)
	default:
		return errors.New(v.Why)
	}
}

func (l *life) found(ctx context.Context) error {
	seeded := seed.Staged(l.dir(), seed.Founding)
	if file, expected, err := l.bundle.SeedFile().Read(); err != nil {
		return err
	} else if expected && !seeded {
		return fmt.Errorf("the cluster is to be founded from %s, but there is no %s; run restore again with this data directory, or remove %s to found an empty one",
			file, seed.File(l.dir(), seed.Founding), l.bundle.SeedFile())
	}
	// A new token each time: with the same one, two foundings would get the same cluster ID.
	token := rand.Text()
	cluster, id, err := member.FoundingIDs(l.host(), token)
	if err != nil {
		return err
	}
	err = l.updateRecord(func(r *bundle.Record) {
		r.Cluster, r.MemberID, r.FoundingToken = plan.Identity{Lineage: cluster, ID: cluster}, id, token
	})
	if err != nil {
		return err
	}
	fault.Point("founding")
	if seeded {
		peer := api.URL(l.address, l.Desired().Config.Ports.Peer)
		return l.plant(ctx, seed.Planting{Digest: seed.Founding, Token: token, PeerURL: peer, Revision: seed.Revision(0, fault.Now())})
	}
	return l.runMember(ctx, member.Launch{FoundingToken: token})
}

func (l *life) restart(ctx context.Context, f datadir.Facts) error {
	if f.Dir.Member != f.Record.MemberID || f.Dir.Cluster != f.Record.Cluster.ID {
		// It was just restored, or the quorum has vouched for data that the host had no record of.
		if err := l.updateRecord(func(r *bundle.Record) { r.Cluster, r.MemberID = f.Desired.Cluster, f.Dir.Member }); err != nil {
			return err
		}
	}
	if err := version.Fits(fault.EtcdVersion(), f.Record.Etcd); err != nil {
		return fmt.Errorf("%w; put the binary or image that ran before back", err)
	}
	return l.runMember(ctx, member.Launch{})
}

func (l *life) awaitInvitation(ctx context.Context) error {
	epoch := l.adopted.Epoch()
	if err := l.ensureIdle(ctx); err != nil {
		return err
	}
	l.setPhase(plan.Vacant, "")
	select {
	case inv := <-l.invitations:
		// This is checked here, since an invitation may have waited through that member's whole life.
		if had := l.Record().MemberID; had == inv.Value.Member {
			inv.recorded <- fail.Stale.Errorf("%s has run member %s before", l.Name(), had)
			return nil
		}
		err := l.updateRecord(func(r *bundle.Record) {
			r.Cluster, r.MemberID, r.FoundingToken = inv.Fence.Cluster, inv.Value.Member, ""
		})
		if err == nil {
			l.setPhase(plan.Starting, "")
			fault.Point("invited")
		}
		if inv.recorded <- err; err != nil {
			return err
		}
		return l.runMember(ctx, member.Launch{Sponsor: inv.Value.Sponsor})
	case <-l.idle.Exited():
		l.idle = nil
	case <-l.adopted.Since(epoch):
	case <-time.After(upkeepInterval):
	case <-ctx.Done():
	}
	return nil
}

func (l *life) setAside(why string) error {
	where, err := l.dir().SetAside(why, time.Now())
	if err != nil {
		return fmt.Errorf("setting the data aside: %w", err)
	}
	klog.Warningf("The data has been set aside in %s: %s", where, why)
	l.crashes = crashes{}
	return l.forgetDisowned()
}

// forgetDisowned makes the operator's word good for one time only.
func (l *life) forgetDisowned() error {
	// On a disk that is read-only or frozen, removing a file that is not there would fail or hang.
	if _, err := os.Lstat(string(l.bundle.DisownedFile())); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return os.Remove(string(l.bundle.DisownedFile()))
}

func (l *life) retire(ctx context.Context, why string) error {
	l.dropIdle()
	epoch := l.adopted.Epoch()
	l.setPhase(plan.Retired, why)
	if l.Name() != api.BootstrapName {
		l.adopted.Wait(ctx, epoch, time.Minute)
		return nil
	}
	grace, cancel := context.WithTimeout(ctx, retireGrace)
	defer cancel()
	for !l.Desired().Installed && l.adopted.Wait(grace, epoch, retireGrace) {
		epoch = l.adopted.Epoch()
	}
	if err := l.updateRecord(func(r *bundle.Record) { r.Retired = true }); err != nil {
		return err
	}
	return errRetired
}
