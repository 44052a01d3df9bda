// Package controller is the control loop that the leader's agent runs: observe the hosts, ask the planner, carry out the step.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// blindAfter is the gap between observations after which it is unknown how long a host has stalled.
const blindAfter = 10 * time.Second

// Host is the agent that observes and acts.
type Host interface {
	Name() string
	State() state.ClusterState
	Report(context.Context, state.ReportRequest) (state.Report, error)
	// Member returns a connection to the host's running member.
	Member() (rpc.Conn, error)
}

// Observer asks every host for its report. It is safe for concurrent use.
type Observer struct {
	host   Host
	client *agentapi.Client
	// clusterChanged is called when a host that was not waited for turns out to answer.
	clusterChanged func()

	mu      sync.Mutex
	tracks  map[string]*track
	members []state.Member
}

// track is what is remembered of a host between observations.
type track struct {
	report probe[state.Report]
	link   probe[rpc.None]

	// These are guarded by the Observer's lock.
	heardAt            netip.Addr
	twin               netip.Addr
	twinHeard          time.Time
	lookedAt, movingAt time.Time
	position           position
}

// position is how far a member has come in catching up.
type position struct {
	applied  uint64
	received int64
}

// NewObserver returns an observer for that host.
func NewObserver(host Host, client *agentapi.Client, clusterChanged func()) *Observer {
	return &Observer{host: host, client: client, clusterChanged: clusterChanged, tracks: map[string]*track{}}
}

// NoteAnnouncement notes that a host has announced itself, so the next observation waits for it.
func (ob *Observer) NoteAnnouncement(name string, message state.Announcement) {
	ob.mu.Lock()
	defer ob.mu.Unlock()
	t := ob.track(name)
	t.report.forget()
	if message.Address.IsValid() {
		t.heardAt = message.Address
	}
}

func (ob *Observer) track(name string) *track {
	if ob.tracks[name] == nil {
		ob.tracks[name] = &track{}
	}
	return ob.tracks[name]
}

// Observe reads the cluster afresh.
func (ob *Observer) Observe(ctx context.Context, req state.ReportRequest) view.Observation {
	o := view.Observation{State: ob.host.State()}
	names := o.State.ExpectedHosts()
	ob.mu.Lock()
	for _, m := range ob.members {
		if m.Name != "" {
			names = append(names, m.Name)
		}
	}
	ob.mu.Unlock()
	slices.Sort(names)
	names = slices.Compact(names)

	o.Hosts = make([]view.Host, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { o.Hosts[i] = ob.look(ctx, o.State, name, req) })
	}
	asking.Wait()

	o = o.Merged()
	o.InWindow = o.State.Config.Maintenance.Defragmentation.Window.Open(fault.Now())
	if len(o.Members) > 0 {
		ob.mu.Lock()
		ob.members = o.Members
		ob.mu.Unlock()
	}
	return o
}

// addresses lists where the host may be, the likeliest first.
func (ob *Observer) addresses(d state.ClusterState, name string) (*track, []netip.Addr) {
	ob.mu.Lock()
	defer ob.mu.Unlock()
	t := ob.track(name)
	all := append([]netip.Addr{t.heardAt}, d.Addresses(name)...)
	for _, m := range ob.members {
		if m.Name == name {
			all = append(all, m.Address)
		}
	}
	var distinct []netip.Addr
	for _, addr := range all {
		if addr.IsValid() && !slices.Contains(distinct, addr) {
			distinct = append(distinct, addr)
		}
	}
	return t, distinct
}

func (ob *Observer) look(ctx context.Context, d state.ClusterState, name string, req state.ReportRequest) view.Host {
	t, addresses := ob.addresses(d, name)
	h := view.Host{Name: name}
	report, err := t.report.ask(ctx, d.Timing().HostReport(), func(ctx context.Context) (state.Report, error) {
		return ob.fetchOrExplain(ctx, d, name, addresses, req)
	}, ob.clusterChanged)
	if err != nil {
		h.Silence = new(problem.HostUnreachable.Of(err))
		if len(addresses) > 0 {
			h.Address = addresses[0]
		}
	} else {
		h.Report, h.Address, h.Skew = &report, report.Address, report.Clock.Sub(fault.Now())
		h.Twin = ob.twin(t, report)
		h.BrokenLink = ob.checkLink(ctx, t, h, d)
	}
	h.Stalled = ob.stalled(t, h.Report)
	return h
}

// fetchOrExplain fails with a problem whose cure fits: a host that is slow or cut off must not be taken for one that is off.
func (ob *Observer) fetchOrExplain(ctx context.Context, d state.ClusterState, name string, addresses []netip.Addr, req state.ReportRequest) (state.Report, error) {
	if len(addresses) == 0 && name != ob.host.Name() {
		return state.Report{}, problem.HostNotSeen.On(name, "it has not announced its address")
	}
	// The kernel accepts a connection even for a process that is frozen.
	var accepts atomic.Bool
	defer time.AfterFunc(d.Timing().HostReport()/3, func() {
		for _, addr := range addresses[:min(len(addresses), 1)] {
			if conn, err := ob.client.Dial(ctx, "tcp", netip.AddrPortFrom(addr, d.Config.Ports.Agent).String()); err == nil {
				accepts.Store(conn.Close() == nil)
			}
		}
	}).Stop()
	report, err := ob.fetch(ctx, name, addresses, req)
	kind := problem.HostUnreachable
	switch {
	case err == nil:
		return report, nil
	case pki.IsForeign(err) && d.Root != "":
		return report, problem.RotationMissed.On(name, "%w", err)
	case pki.IsForeign(err):
		kind = problem.OtherCluster
	case errors.Is(err, syscall.ECONNREFUSED):
		kind = problem.AgentStopped
	case accepts.Load():
		kind = problem.HostUnresponsive
	}
	return report, kind.On(name, "%w", err).Brief()
}

func (ob *Observer) fetch(ctx context.Context, name string, addresses []netip.Addr, req state.ReportRequest) (state.Report, error) {
	if name == ob.host.Name() {
		return ob.host.Report(ctx, req)
	}
	contacts := make([]agentapi.Contact, len(addresses))
	for i, addr := range addresses {
		contacts[i] = agentapi.Contact{Host: name, Where: addr.String()}
	}
	var err error
	var empty *state.Report
	for answer := range agentapi.AskAll(ctx, ob.client, contacts, agentapi.Report, req) {
		switch {
		case answer.Err == nil && hasMember(answer.Reply):
			return answer.Reply, nil
		case answer.Err == nil:
			// An empty host's report gets its member removed, so prefer an answer with data: this may be a copy of the bundle.
			empty = &answer.Reply
		case answer.From == contacts[0]:
			err = fmt.Errorf("its agent at %s does not answer: %w", answer.From.Where, agentapi.StableError(answer.Err))
		}
	}
	if empty != nil {
		return *empty, nil
	}
	return state.Report{}, err
}

func hasMember(r state.Report) bool { return r.MemberID != 0 && r.Phase != state.NoData }

// twin warns of a machine that announces itself under the name of a host that is elsewhere.
func (ob *Observer) twin(t *track, r state.Report) *problem.Problem {
	ob.mu.Lock()
	defer ob.mu.Unlock()
	if hasMember(r) && t.heardAt.IsValid() && t.heardAt != r.Address {
		t.twin, t.twinHeard, t.heardAt = t.heardAt, time.Now(), r.Address
	}
	if time.Since(t.twinHeard) > blindAfter || t.twin == r.Address {
		return nil
	}
	return new(problem.SecondMachine.On(r.Name, "the machine at %s also runs with the bundle of %s, and is ignored", t.twin, r.Name))
}

// checkLink tries the peer port of a host that should be listening there, and is not known to follow the leader.
// A member that knows why it is late may be as late with a handshake, which then says nothing of the network.
func (ob *Observer) checkLink(ctx context.Context, t *track, h view.Host, d state.ClusterState) *problem.Problem {
	r := h.Report
	if lagging := r.Phase == state.Running && r.Member != nil && !r.Member.Fresh && r.Member.Strain == ""; !lagging && r.Phase != state.NoData {
		t.link.forget()
		return nil
	}
	at := netip.AddrPortFrom(h.Address, d.Config.Ports.Peer)
	_, err := t.link.ask(ctx, d.Timing().HostReport(), func(ctx context.Context) (rpc.None, error) {
		return rpc.None{}, ob.client.Handshake(ctx, h.Name, at)
	}, ob.clusterChanged)
	if err == nil {
		return nil
	}
	return new(agentapi.BrokenLink(ob.host.Name(), h.Name, "peer", at, err))
}

func (ob *Observer) stalled(t *track, r *state.Report) time.Duration {
	ob.mu.Lock()
	defer ob.mu.Unlock()
	now := time.Now()
	moving := now.Sub(t.lookedAt) > blindAfter
	if r != nil {
		m := cmp.Or(r.Member, &state.MemberReport{})
		at := position{m.Applied, int64(m.Received)}
		moving = moving || r.Phase == state.NoData || m.Fresh || r.Member != nil && at != t.position
		t.position = at
	}
	if t.lookedAt = now; moving {
		t.movingAt = now
	}
	return now.Sub(t.movingAt)
}
