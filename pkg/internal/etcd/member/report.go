package member

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/clientport"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	probeInterval = 500 * time.Millisecond
	awaitLimit    = 5 * time.Second
)

func (m *member) state() process.State {
	proof := m.prover.latest()
	_, term := lastApplied(m.etcd)
	m.mu.Lock()
	defer m.mu.Unlock()
	var agreed string
	if v := m.etcd.ClusterVersion(); v != nil && proof.passed {
		agreed = etcdversion.Cluster(v.String())
	}
	return process.State{Version: agreed,
		Term: term, Leads: m.leads(), Fresh: proof.passed, Alone: m.votes() && m.voters() == 1,
		Serving: m.port != nil && time.Since(proof.passedAt) < proofLimit,
	}
}

func (m *member) voters() int {
	return len(slices.DeleteFunc(m.members(), func(member state.Member) bool { return member.Learner }))
}

func (m *member) leads() bool { return m.etcd.Leader() == m.etcd.MemberID() }

func (m *member) members() []state.Member {
	var members []state.Member
	for _, entry := range m.etcd.Cluster().Members() {
		member := state.Member{ID: api.ID(entry.ID), Name: entry.Name, Learner: entry.IsLearner}
		if len(entry.PeerURLs) > 0 {
			// A member that someone added by hand under a DNS name has no address, and matches no host.
			at, _ := netip.ParseAddrPort(strings.TrimPrefix(entry.PeerURLs[0], "https://"))
			member.Address = at.Addr()
		}
		members = append(members, member)
	}
	return members
}

func (m *member) await(ctx context.Context, seen wake.Epoch) (process.State, error) {
	m.changed.Wait(ctx, seen, awaitLimit)
	epoch := m.changed.Epoch()
	state := m.state()
	state.Epoch = epoch
	return state, nil
}

// report runs the freshness proof first, so that everything it reads afterwards is at least as new as the call.
func (m *member) report(ctx context.Context, _ rpc.None) (state.MemberReport, error) {
	// A defragmentation that ends during the proof must not be reported with the figures from before it.
	defrag, fresh := m.defragState(), m.prover.prove(ctx)
	r, state := m.spaceReport(), m.state()
	r.ID, r.Term, r.Leader = api.ID(m.etcd.MemberID()), state.Term, api.ID(m.etcd.Lead())
	r.Applied, _ = lastApplied(m.etcd)
	r.Members, r.Fresh, r.Serving, r.DrainedFor = m.members(), fresh, state.Serving, m.drainedFor()
	r.Uptime, r.Received, r.Settings = time.Since(m.startedAt), api.Size(m.peer.received.Load()), m.settings
	r.Store.Defrag, r.Store.Alarms, r.Store.Prefixes = defrag, m.alarms(), *m.prefixes.Load()
	r.WhySlow, r.Cordon = m.pace.WhySlow(), m.cordonSerial()
	r.Roots, r.AccessVersion, r.Comparison = m.roots, m.access.current().Version, m.comparer.Last()
	// Draining is read after Serving, so that a drain that begins in between is not missed.
	r.Draining = m.isDraining()
	m.clients.Report(&r, m.openPort())
	if !fresh {
		r.Strain = m.strain.cause(r.OpenFor > 0)
	}
	err := m.reportMigration(ctx, &r)
	return r, err
}

func (m *member) progress(context.Context, rpc.None) (state.Progress, error) {
	applied, _ := lastApplied(m.etcd)
	return state.Progress{Applied: applied, Revision: m.etcd.KV().Rev()}, nil
}

func (m *member) openPort() *clientport.Port {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.port
}

func (m *member) listClients(context.Context, rpc.None) ([]state.Client, error) {
	return m.clients.Clients(m.openPort()), nil
}

// Revision is the one that the last freshness proof saw.
func (m *member) Revision() int64 { return m.space.revision() }

func (m *member) spaceReport() (r state.MemberReport) {
	m.space.fill(&r, m.policy.Load().Retention)
	return r
}

// Probe answers a gateway once something has changed, or after the interval.
func (m *member) Probe(ctx context.Context, seen wake.Epoch) (state.ProbeReply, error) {
	m.changed.Wait(ctx, seen, probeInterval)
	s := state.ProbeReply{Epoch: m.changed.Epoch(), Cluster: m.policy.Load().Cluster, Fresh: m.prover.prove(ctx)}
	s.HasLeader, s.Leads, s.Timing = m.etcd.Lead() != 0, m.leads(), m.settings.Timing
	s.Provisional = m.policy.Load().Provisional
	s.Slow, s.ProvedAgo = m.pace.WhySlow() != "", time.Since(m.prover.latest().passedAt)
	for _, member := range m.members() {
		if member.Address.IsValid() {
			s.Members = append(s.Members, member.Address)
		}
	}
	return s, nil
}
