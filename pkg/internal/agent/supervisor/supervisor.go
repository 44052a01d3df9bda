// Package supervisor takes a host from one member to the next. It inspects the data directory, asks plan/host what to do,
// does that, and runs the member until it ends. Then it begins again.
package supervisor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// retryPause is how often a fault that needs a person is looked at again.
const retryPause = time.Second

// ErrRetired ends Run on the bootstrap host once its work is done.
var ErrRetired = errors.New("the bootstrap member has been removed")

// Abandoned ends Run on a bootstrap host that finds the cluster installed without it.
type Abandoned struct{ error }

// Config is what a supervisor needs from the rest of the agent.
type Config struct {
	Store *hoststate.Store
	// Survey adds what the other hosts know to the facts, and Observe reads the whole cluster.
	Survey  func(context.Context, host.Facts) host.Facts
	Observe func(context.Context) view.Observation
	// ConfirmRemoval fails unless the cluster can do without this host's data.
	ConfirmRemoval func(context.Context, host.Facts) error
	// Resign hands leadership to another member.
	Resign func(context.Context)
	// Started is called once a member's log is on disk, and Superseded once a restore has stopped the member.
	Started, Superseded func()
	// Changed is called whenever the host's report has changed. ClusterChanged signals that of any host.
	Changed        func()
	ClusterChanged *wake.Signal
	// Log receives the member's log.
	Log io.Writer
	// Shutdown is closed when the process has been told to end, as its clients may have been too.
	Shutdown <-chan struct{}
}

// Status is the host's phase and its member's state.
type Status struct {
	Phase state.Phase
	// Obstacle says why the host is Blocked or Retired. Problem is the same as text, and may also say why it is Starting.
	Obstacle api.Finding
	Problem  string
	// Decided turns true with the first verdict on the data. Until then the agent is starting.
	Decided              bool
	HasData, Terminating bool
	// Member is zero while none runs.
	Member process.State
}

// Supervisor owns the member process. Its methods other than Run are safe for concurrent use.
type Supervisor struct {
	cfg         Config
	store       *hoststate.Store
	invitations chan invitation
	// restarts signals that the member is to be stopped, and started again.
	restarts wake.Signal

	// Only Run's goroutine uses these. idle is a member process that holds the peer port and has not started etcd.
	address netip.Addr
	idle    *process.Process
	crashes crashes
	// startedAt is when Run began, and zero once a member has run or a quorum has answered.
	startedAt time.Time
	servedAt  time.Time

	notices      atomic.Pointer[[]string]
	setAsideRoom atomic.Pointer[state.SetAside]

	mu      sync.Mutex
	status  Status
	running *process.Process
}

// New starts nothing.
func New(cfg Config) *Supervisor {
	return &Supervisor{cfg: cfg, store: cfg.Store, invitations: make(chan invitation), status: Status{Phase: state.Starting}}
}

// Run keeps a member at that address until ctx ends, and then stops it gracefully. Its only errors are ErrRetired and Abandoned.
func (s *Supervisor) Run(ctx context.Context, address netip.Addr) error {
	s.address, s.crashes = address, crashes{}
	if !s.Status().HasData {
		s.startedAt = time.Now()
	}
	defer s.dropIdle()
	for ctx.Err() == nil {
		epoch := s.cfg.ClusterChanged.Epoch()
		facts, err := s.gather(ctx)
		if err == nil && ctx.Err() == nil {
			err = s.follow(ctx, facts, host.Decide(facts))
		}
		if _, abandoned := errors.AsType[Abandoned](err); abandoned || errors.Is(err, ErrRetired) {
			return err
		}
		if err != nil && ctx.Err() == nil {
			s.Block(err)
			// The cure often comes from another host. The sleep bounds how often the others are asked.
			wake.Sleep(ctx, retryPause/20)
			s.cfg.ClusterChanged.Wait(ctx, epoch, retryPause)
		}
	}
	return nil
}

// Status returns the present one.
func (s *Supervisor) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	status := s.status
	status.HasData = status.HasData || s.running != nil
	return status
}

// Notices describes the data that was set aside for a person to look at. It reads no file, since the disk may hang.
func (s *Supervisor) Notices() []string {
	if notices := s.notices.Load(); notices != nil {
		return *notices
	}
	return nil
}

// SetAside returns the room that all such data took when it was last measured. It reads no file either.
func (s *Supervisor) SetAside() state.SetAside {
	if room := s.setAsideRoom.Load(); room != nil {
		return *room
	}
	return state.SetAside{}
}

func (s *Supervisor) readSetAside() {
	s.notices.Store(new(s.store.Dir().Notices()))
	s.setAsideRoom.Store(new(s.store.Dir().SetAsideRoom()))
}

// Leads reports whether the member is the raft leader, as far as is known without asking it.
func (s *Supervisor) Leads() bool {
	status := s.Status()
	return status.Member.Leads && status.Phase == state.Running
}

// Member returns the connection to the running member.
func (s *Supervisor) Member() (rpc.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		return rpc.Conn{}, fail.NotYet.Errorf("%s runs no member", s.store.Name())
	}
	return s.running.Conn, nil
}

// Restart sets the phase to Stopping before it returns, so that no later observation takes the member for healthy.
func (s *Supervisor) Restart() {
	s.setPhase(state.Stopping, nil)
	s.restarts.Notify()
}

// Block reports why the host runs no member.
func (s *Supervisor) Block(why error) { s.setPhase(state.Blocked, why) }

func (s *Supervisor) setPhase(phase state.Phase, why error) {
	var text string
	var obstacle api.Finding
	if why != nil {
		text = why.Error()
	}
	switch phase {
	case state.Blocked:
		obstacle = problem.HostBlocked.Of(why).Finding("", api.SeverityError)
	case state.Retired:
		obstacle = problem.HostRetired.Of(why).Finding("", api.SeverityWarning)
	}
	s.update(func(status *Status) {
		switch {
		case status.Phase == phase && status.Problem == text && status.Decided:
		case phase == state.Blocked:
			klog.ErrorS(why, "This host is blocked")
		default:
			klog.InfoS("Host phase", "phase", phase, "detail", text)
		}
		status.Phase, status.Problem, status.Obstacle, status.Decided = phase, text, obstacle, true
	})
}

func (s *Supervisor) setMember(p *process.Process, member process.State) {
	s.update(func(status *Status) {
		if s.running, status.Member = p, member; p == nil && status.Phase == state.Running {
			status.Phase = state.Starting
		}
	})
}

// update makes a change under the lock, and announces it if it is one.
func (s *Supervisor) update(change func(*Status)) {
	s.mu.Lock()
	status, running := s.status, s.running
	change(&s.status)
	changed := s.status != status || s.running != running
	s.mu.Unlock()
	if changed {
		s.cfg.Changed()
	}
}

// WhyNotReady is empty if the member serves.
func (s Status) WhyNotReady() string {
	switch {
	case s.Phase == state.NoData:
		return "this host waits to be added to the cluster"
	case s.Phase != state.Running:
		return cmp.Or(s.Problem, "this host is "+strings.ToLower(string(s.Phase)))
	case s.Member.Serving:
		return ""
	case s.Member.Fresh:
		return "the member is a learner or is drained"
	}
	return "the member is catching up, or has no quorum"
}
