package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/seed"
	"github.com/etcdpivot/etcdpivot/pkg/internal/survey"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
)

const (
	// hangLimit is how long a member process may leave its agent without an answer.
	hangLimit = 30 * time.Second

	// doubtInterval is how often a member without a quorum has the others asked whether it is still one of them.
	doubtInterval = 2 * time.Second
)

var errSuperseded = errors.New("its member has stopped, for the cluster is being restored")

func (l *life) policy() member.Policy {
	d := l.Desired()
	return member.Policy{Cluster: d.Cluster, Editions: d.Editions(), Retention: time.Duration(d.Config.Maintenance.Compaction.Retention)}
}

func (l *life) host() member.Host {
	return member.Host{Name: l.Name(), Address: l.address, Ports: l.Desired().Config.Ports, Credentials: l.bundle.Credentials(), Policy: l.policy()}
}

func (l *life) ensureIdle(ctx context.Context) error {
	if l.idle != nil {
		if member.Configure.Send(ctx, l.idle.Conn, l.policy()) == nil {
			return nil
		}
		l.dropIdle()
	}
	p, err := member.Spawn(ctx, l.opts.Log)
	if err != nil {
		return err
	}
	if err := member.Listen.Send(ctx, p.Conn, l.host()); err != nil {
		p.Kill()
		return err
	}
	l.idle = p
	return nil
}

func (l *life) dropIdle() {
	if l.idle != nil {
		l.idle.Kill()
		l.idle = nil
	}
}

// runMember starts etcd and returns when it has ended.
func (l *life) runMember(ctx context.Context, launch member.Launch) error {
	if err := l.ensureIdle(ctx); err != nil {
		return err
	}
	p, began := l.idle, time.Now()
	l.idle = nil
	if !l.crashes.looping() {
		l.setPhase(plan.Starting, "")
	}
	launch.Dir, launch.Settings, launch.Member = l.dir(), l.Desired().Settings(), l.Record().MemberID
	err := member.Start.Send(ctx, p.Conn, launch)
	if err == nil {
		if err := l.claim(); err != nil {
			p.Kill()
			return err
		}
		err = l.supervise(ctx, p)
	} else {
		// If etcd died, its last words say more than the broken connection does.
		select {
		case <-p.Exited():
			err = cmp.Or(p.Err(), err)
		case <-time.After(100 * time.Millisecond):
		}
	}
	if p.Kill(); errors.Is(err, errSuperseded) {
		return err
	}
	if ctx.Err() == nil {
		l.backOff(ctx, err, time.Since(began))
	}
	return nil
}

// claim runs once the member's log is on disk. It ends the founding and pins the cluster, which lets clients in.
func (l *life) claim() error {
	fault.Point("started")
	if err := l.endFounding(); err != nil {
		return err
	}
	l.clearStaged()
	if d := l.Desired(); !d.Cluster.Known() {
		d.Cluster, d.Version = l.Record().Cluster, 1
		l.adopt(d)
	}
	return nil
}

// endFounding fails if word of another cluster came while the member started, or there would be two.
func (l *life) endFounding() error {
	l.adopting.Lock()
	defer l.adopting.Unlock()
	if record, pinned := l.Record(), l.Desired().Cluster; record.FoundingToken != "" && pinned.Known() && pinned != record.Cluster {
		return fmt.Errorf("cluster %s exists already, so this host gives up founding another", pinned.ID)
	}
	return l.updateRecord(func(r *bundle.Record) { r.FoundingToken = "" })
}

func (l *life) clearStaged() {
	if !l.staging.TryLock() {
		return
	}
	defer l.staging.Unlock()
	if l.isSuperseded() {
		return
	}
	err := seed.Clear(l.dir())
	if _, missing := os.Lstat(string(l.bundle.SeedFile())); missing == nil {
		err = errors.Join(err, os.Remove(string(l.bundle.SeedFile())))
	}
	if err != nil {
		klog.ErrorS(err, "Cannot remove the staged snapshot")
	}
}

// supervise returns nil if the member was stopped or removed, and otherwise why it died.
func (l *life) supervise(ctx context.Context, p *member.Process) error {
	restart := l.restarts.Since(l.restarts.Epoch())
	l.setMember(p, member.State{})
	l.setPhase(plan.Running, "")
	ended := make(chan error, 1)
	go func() { ended <- l.track(context.WithoutCancel(ctx), p) }()

	doubt := time.NewTicker(doubtInterval)
	defer doubt.Stop()
	for configured := wake.Epoch(math.MaxUint64); ; {
		if epoch := l.adopted.Epoch(); epoch != configured {
			policy := l.policy()
			// No drain: a write that it acknowledged now would be lost.
			if l.isSuperseded() {
				p.Kill()
				<-ended
				l.publisher.Assign(nil)
				return errSuperseded
			}
			l.configure(ctx, p, policy)
			l.copyState()
			configured = epoch
		}
		select {
		case err := <-ended:
			return err
		case <-l.adopted.Since(configured):
			continue
		case <-doubt.C:
			l.noteVersion()
			if l.copyState(); !l.isOut(ctx) {
				continue
			}
		case <-restart:
		case <-ctx.Done():
		}
		l.stopMember(ctx, p)
		<-ended
		return nil
	}
}

func (l *life) configure(ctx context.Context, p *member.Process, policy member.Policy) {
	ctx, cancel := context.WithTimeout(ctx, hangLimit)
	defer cancel()
	// It fails only if the process is dead or hung, which track deals with.
	_ = member.Configure.Send(ctx, p.Conn, policy)
}

// noteVersion lets a binary that cannot open the data say so, where etcd would panic.
func (l *life) noteVersion() {
	l.mu.Lock()
	agreed := l.state.Version
	l.mu.Unlock()
	l.noteInRecord(func(r *bundle.Record) { r.Etcd = cmp.Or(agreed, r.Etcd) })
}

// track follows the member's state until the process ends, and ends it if it hangs.
func (l *life) track(ctx context.Context, p *member.Process) error {
	defer l.setMember(nil, member.State{})
	for seen := wake.Epoch(0); ; {
		limited, cancel := context.WithTimeout(ctx, hangLimit)
		state, err := member.Await.Call(limited, p.Conn, seen)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			p.Kill()
			return errors.New("it stopped answering its agent")
		}
		if err != nil {
			return p.Err()
		}
		l.setMember(p, state)
		seen = state.Epoch
	}
}

func (a *Agent) setMember(p *member.Process, state member.State) {
	a.mu.Lock()
	news := a.running != p || a.state != state
	if a.running, a.state = p, state; p == nil && a.phase == plan.Running {
		a.phase = plan.Starting
	}
	a.mu.Unlock()
	if news {
		a.notify()
	}
}

// isOut covers a removal that etcd never hears of, because the other members no longer talk to it.
func (l *life) isOut(ctx context.Context) bool {
	l.mu.Lock()
	fresh := l.state.Fresh
	l.mu.Unlock()
	if fresh {
		// The data has proved sound, so any word to give it up is out of date.
		_ = l.forgetDisowned()
		return false
	}
	f := survey.Hosts(ctx, datadir.Facts{Host: l.Name(), Desired: l.Desired()}, l.client, l.opts.Join)
	self := func(m plan.Member) bool { return m.ID == l.Record().MemberID }
	return f.Revoked || f.Quorum != nil && !slices.ContainsFunc(f.Quorum.Members, self)
}
