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

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/survey"
)

const (
	// hangLimit is how long a member process may leave its agent without an answer.
	hangLimit = 30 * time.Second

	// doubtInterval is how often a member without a quorum has the others asked whether it is still one of them.
	doubtInterval = 2 * time.Second
)

var errSuperseded = errors.New("its member has stopped, for the cluster is being restored")

func (l *supervisor) policy() process.Policy {
	d := l.State()
	return process.Policy{Cluster: d.Cluster, IssuerGenerations: d.IssuerGenerations(), Retention: time.Duration(d.Config.Maintenance.Compaction.Retention)}
}

func (l *supervisor) host() process.Host {
	return process.Host{Name: l.Name(), Address: l.address, Ports: l.State().Config.Ports, Credentials: l.bundle.Credentials(), Policy: l.policy()}
}

func (l *supervisor) ensureIdle(ctx context.Context) error {
	if l.idle != nil {
		if process.Configure.Send(ctx, l.idle.Conn, l.policy()) == nil {
			return nil
		}
		l.dropIdle()
	}
	p, err := process.Spawn(ctx, l.opts.Log)
	if err != nil {
		return err
	}
	if err := process.Listen.Send(ctx, p.Conn, l.host()); err != nil {
		p.Kill()
		return err
	}
	l.idle = p
	return nil
}

func (l *supervisor) dropIdle() {
	if l.idle != nil {
		l.idle.Kill()
		l.idle = nil
	}
}

// runMember starts etcd and returns when it has ended.
func (l *supervisor) runMember(ctx context.Context, launch process.Launch) error {
	if err := l.ensureIdle(ctx); err != nil {
		return err
	}
	p, began := l.idle, time.Now()
	l.idle = nil
	if !l.crashes.looping() {
		l.setPhase(state.Starting, "")
	}
	launch.Dir, launch.Settings, launch.Member = l.dir(), l.State().Settings(), l.Record().MemberID
	err := process.Start.Send(ctx, p.Conn, launch)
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
func (l *supervisor) claim() error {
	fault.Point("started")
	if err := l.endFounding(); err != nil {
		return err
	}
	l.clearStaged()
	if d := l.State(); !d.Cluster.Known() {
		d.Cluster, d.Version = l.Record().Cluster, 1
		l.adopt(d)
	}
	return nil
}

// endFounding fails if word of another cluster came while the member started, or there would be two.
func (l *supervisor) endFounding() error {
	l.adopting.Lock()
	defer l.adopting.Unlock()
	if record, pinned := l.Record(), l.State().Cluster; record.FoundingToken != "" && pinned.Known() && pinned != record.Cluster {
		return fmt.Errorf("cluster %s exists already, so this host gives up founding another", pinned.ID)
	}
	return l.updateRecord(func(r *state.Record) { r.FoundingToken = "" })
}

func (l *supervisor) clearStaged() {
	if !l.staging.TryLock() {
		return
	}
	defer l.staging.Unlock()
	if l.isSuperseded() {
		return
	}
	err := restore.Clear(l.dir())
	if _, missing := os.Lstat(string(l.bundle.FoundingSnapshotFile())); missing == nil {
		err = errors.Join(err, os.Remove(string(l.bundle.FoundingSnapshotFile())))
	}
	if err != nil {
		klog.ErrorS(err, "Cannot remove the staged snapshot")
	}
}

// supervise returns nil if the member was stopped or removed, and otherwise why it died.
func (l *supervisor) supervise(ctx context.Context, p *process.Process) error {
	restart := l.restarts.Since(l.restarts.Epoch())
	l.setMember(p, process.State{})
	l.setPhase(state.Running, "")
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

func (l *supervisor) configure(ctx context.Context, p *process.Process, policy process.Policy) {
	ctx, cancel := context.WithTimeout(ctx, hangLimit)
	defer cancel()
	// It fails only if the process is dead or hung, which track deals with.
	_ = process.Configure.Send(ctx, p.Conn, policy)
}

// noteVersion lets a binary that cannot open the data say so, where etcd would panic.
func (l *supervisor) noteVersion() {
	l.mu.Lock()
	agreed := l.memberState.Version
	l.mu.Unlock()
	l.noteInRecord(func(r *state.Record) { r.Etcd = cmp.Or(agreed, r.Etcd) })
}

// track follows the member's state until the process ends, and ends it if it hangs.
func (l *supervisor) track(ctx context.Context, p *process.Process) error {
	defer l.setMember(nil, process.State{})
	for seen := wake.Epoch(0); ; {
		limited, cancel := context.WithTimeout(ctx, hangLimit)
		state, err := process.Await.Call(limited, p.Conn, seen)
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

func (a *Agent) setMember(p *process.Process, current process.State) {
	a.mu.Lock()
	news := a.running != p || a.memberState != current
	if a.running, a.memberState = p, current; p == nil && a.phase == state.Running {
		a.phase = state.Starting
	}
	a.mu.Unlock()
	if news {
		a.notify()
	}
}

// isOut covers a removal that etcd never hears of, because the other members no longer talk to it.
func (l *supervisor) isOut(ctx context.Context) bool {
	l.mu.Lock()
	fresh := l.memberState.Fresh
	l.mu.Unlock()
	if fresh {
		// The data has proved sound, so any word to give it up is out of date.
		_ = l.forgetDisowned()
		return false
	}
	f := survey.Hosts(ctx, host.Facts{Name: l.Name(), State: l.State()}, l.client, l.opts.Join)
	self := func(m state.Member) bool { return m.ID == l.Record().MemberID }
	return f.Revoked || f.Quorum != nil && !slices.ContainsFunc(f.Quorum.Members, self)
}
