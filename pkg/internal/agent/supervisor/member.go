package supervisor

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"math"
	"os"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

const (
	// hangLimit is how long a member process may leave its agent without an answer. kubeadm's liveness probe gives stock etcd
	// as long.
	hangLimit = 80 * time.Second

	// removalCheckInterval is how often a member without a quorum has the others asked whether it is still one of them.
	removalCheckInterval = 2 * time.Second
	// servedInterval is how far the record may lag behind the time at which the member last served.
	servedInterval = 10 * time.Minute
	// yieldLimit is how long a member that yields has to tell its clients.
	yieldLimit = time.Second
)

var errSuperseded = errors.New("its member has stopped, because its cluster has been replaced")

func (s *Supervisor) policy() process.Policy {
	f := s.store.Facts()
	d := f.State
	return process.Policy{
		Cluster: d.Cluster, Origin: d.Origin(), Access: d.Access(), TLS: d.Config.TLS, Cordon: d.CordonOf(s.store.Name()), Migration: d.Migration,
		Level: d.Level, Differences: d.Differences, Provisional: d.Provisional, Yields: f.Yields(), Retiring: d.Retiring(),
		Retention: time.Duration(d.Config.Maintenance.Compaction.Retention), Verbosity: logsink.VerbosityFor(d.Config.Log),
	}
}

func (s *Supervisor) host() process.Host {
	return process.Host{Name: s.store.Name(), Address: s.address, Ports: s.store.State().Config.Ports, Credentials: s.store.Bundle.Credentials(), Sightings: s.store.Bundle.SightingsFile(), Policy: s.policy()}
}

func (s *Supervisor) ensureIdle(ctx context.Context) error {
	if s.idle != nil {
		if process.Configure.Send(ctx, s.idle.Conn, s.policy()) == nil {
			return nil
		}
		s.dropIdle()
	}
	p, err := process.Spawn(ctx, s.cfg.Log)
	if err != nil {
		return err
	}
	if err := process.Listen.Send(ctx, p.Conn, s.host()); err != nil {
		p.Kill()
		return err
	}
	s.idle = p
	return nil
}

func (s *Supervisor) dropIdle() {
	if s.idle != nil {
		s.idle.Kill()
		s.idle = nil
	}
}

// runMember starts etcd and returns when it has ended.
func (s *Supervisor) runMember(ctx context.Context, launch process.Launch) error {
	if err := errors.Join(s.store.Dir().Create(), s.ensureIdle(ctx)); err != nil {
		return err
	}
	p, began := s.idle, time.Now()
	s.idle, s.startedAt = nil, time.Time{}
	if !s.crashes.looping() {
		s.setPhase(state.Starting, nil)
	}
	launch.Dir, launch.Settings, launch.Member = s.store.Dir(), s.store.State().Settings(), s.store.Record().MemberID
	launch.LeaseReuse = s.store.Record().LeaseReuseLeft(fault.Now())
	roots, _ := s.store.Bundle.Credentials().Roots()
	err := process.Start.Send(ctx, p.Conn, launch)
	if err == nil {
		fault.Point("started")
		if err := s.store.MemberStarted(); err != nil {
			p.Kill()
			return err
		}
		s.cfg.Started()
		err = s.supervise(ctx, p, roots)
	} else {
		// If etcd died, its last log line says more than the broken connection does.
		select {
		case <-p.Exited():
			err = cmp.Or(p.Err(), err)
		case <-time.After(100 * time.Millisecond):
		}
	}
	p.Kill()
	if errors.Is(err, errSuperseded) {
		return err
	}
	if ctx.Err() == nil {
		s.backOff(ctx, err, time.Since(began))
	}
	return nil
}

// supervise returns nil if the member was stopped or removed, and otherwise why it died.
func (s *Supervisor) supervise(ctx context.Context, p *process.Process, roots []*x509.Certificate) error {
	restart := s.restarts.Since(s.restarts.Epoch())
	s.setMember(p, process.State{})
	s.setPhase(state.Running, nil)
	ended := make(chan error, 1)
	go func() { ended <- s.track(context.WithoutCancel(ctx), p) }()

	check := time.NewTicker(removalCheckInterval)
	defer check.Stop()
	for configured := wake.Epoch(math.MaxUint64); ; {
		if epoch := s.store.Adopted.Epoch(); epoch != configured {
			policy := s.policy()
			if s.store.Facts().Superseded() {
				s.stopSuperseded(ctx, p, policy)
				<-ended
				s.cfg.Superseded()
				return errSuperseded
			}
			s.configure(ctx, p, policy)
			s.noteMember()
			s.store.CopyBesideData()
			configured = epoch
		}
		select {
		case err := <-ended:
			return err
		case <-s.store.Adopted.Since(configured):
			continue
		case <-check.C:
			s.noteMember()
			s.readSetAside()
			s.store.CopyBesideData()
			if !s.removed(ctx) && !s.cutOffByNewRoot(roots) {
				continue
			}
		case <-restart:
		case <-ctx.Done():
		}
		s.stopMember(ctx, p)
		<-ended
		return nil
	}
}

func (s *Supervisor) configure(ctx context.Context, p *process.Process, policy process.Policy) {
	ctx, cancel := context.WithTimeout(ctx, hangLimit)
	defer cancel()
	// It fails only if the process is dead or hung, which track deals with.
	_ = process.Configure.Send(ctx, p.Conn, policy)
}

// stopSuperseded does not drain a member that a restore has replaced, because a write that it acknowledged now would be lost.
// The clients of one that yields must first be told to list again, since no jump of the revision will make them.
func (s *Supervisor) stopSuperseded(ctx context.Context, p *process.Process, policy process.Policy) {
	if policy.Yields {
		ctx, cancel := context.WithTimeout(ctx, yieldLimit)
		defer cancel()
		s.configure(ctx, p, policy)
		_ = process.Drain.Send(ctx, p.Conn, rpc.None{})
	}
	if s.Status().Member.Serving {
		s.servedAt = fault.Now().UTC()
	}
	p.Kill()
	if !s.servedAt.IsZero() {
		s.store.Note(func(r *state.Record) { r.ServedAt = s.servedAt })
	}
	s.servedAt = time.Time{}
}

// noteMember keeps in the record what the next start needs to know. The version lets a binary that cannot open the data say so.
func (s *Supervisor) noteMember() {
	member, running := s.Status().Member, s.store.Facts().RecordRunning()
	// A new or restored cluster may have a much older version until its leader raises that. In the record, it would
	// keep this very binary from starting the member again.
	if version.Fits(fault.EtcdVersion(), member.Version) != nil {
		member.Version = ""
	}
	first := s.servedAt.IsZero()
	if member.Serving {
		s.servedAt = fault.Now().UTC()
	}
	s.store.Note(func(r *state.Record) {
		r.Etcd, r.Provisional = cmp.Or(member.Version, r.Etcd), running.Provisional
		if member.Fresh {
			r.Alone = member.Alone
		}
		if member.Serving && (first || s.servedAt.Sub(r.ServedAt).Abs() > servedInterval) {
			r.ServedAt = s.servedAt
		}
	})
}

// track follows the member's state until the process ends, and ends it if it hangs.
func (s *Supervisor) track(ctx context.Context, p *process.Process) error {
	defer s.setMember(nil, process.State{})
	var syncedDB os.FileInfo
	for seen := wake.Epoch(0); ; {
		limited, cancel := wake.WithPatience(ctx, hangLimit)
		member, err := process.Await.Call(limited, p.Conn, seen)
		cancel()
		if err != nil && errors.Is(context.Cause(limited), context.DeadlineExceeded) {
			p.Kill()
			return errors.New("it stopped answering its agent")
		}
		if err != nil {
			return p.Err()
		}
		s.setMember(p, member)
		syncedDB = s.store.Dir().SyncReplacedDB(syncedDB)
		seen = member.Epoch
	}
}

// removed asks the other hosts whether a member that has no quorum is still one of them.
func (s *Supervisor) removed(ctx context.Context) bool {
	if s.Status().Member.Fresh {
		// The data has proved sound, so a request to set it aside is out of date.
		_ = s.clearSetAsideRequest()
		return false
	}
	return s.cfg.Survey(ctx, s.store.Facts()).Removed()
}

// cutOffByNewRoot reports that the member can dial no peer, because it was started with a root whose chain nobody presents any more.
// The planner restarts only members that are healthy.
func (s *Supervisor) cutOffByNewRoot(startedWith []*x509.Certificate) bool {
	d := s.store.State()
	if d.Root == "" || d.Rotation != nil || s.Status().Member.Fresh || slices.Contains(pki.Fingerprints(startedWith), d.Root) {
		return false
	}
	present, err := s.store.Bundle.Credentials().Roots()
	return err == nil && slices.Contains(pki.Fingerprints(present), d.Root)
}
