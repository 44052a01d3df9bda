// Package view is the cluster as one host saw it at one moment, and the facts that follow from that. The rules, the
// checks of risk, the status and the judging of changes all read the same facts, so they cannot disagree.
package view

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Observation is the cluster at one moment, as one host saw it.
type Observation struct {
	// State is the newest copy that any host reported.
	State state.ClusterState
	// Quorum means that Members, Term and Leader come from a linearizable read.
	Quorum  bool
	Term    uint64
	Leader  api.ID
	Members []state.Member
	Hosts   []Host
	// LastSentVersion is the highest version of the cluster state that the observer has sent. It may still arrive at any host.
	LastSentVersion uint64
	// InWindow means that the maintenance window is open.
	InWindow bool

	// memberStates is set by Cached.
	memberStates []MemberState
}

// Host is one machine that is, was or should be a member.
type Host struct {
	Name    string
	Address netip.Addr
	// Report is nil if the agent did not answer, and then Silence may say why.
	Report  *state.Report
	Silence *problem.Problem
	// BrokenLink says why the observer cannot reach the host's peer port.
	BrokenLink *problem.Problem
	// Twin names another machine that runs with the host's bundle.
	Twin *problem.Problem
	// Stalled is how long the host has made no progress: it was not fresh, not catching up, and not empty and waiting to join.
	Stalled time.Duration
	// Skew is how far its clock is ahead of the observer's.
	Skew time.Duration
}

// Merged fills in the fields that derive from the hosts' reports: the newest cluster state, and the membership as the
// most advanced member has it. A fresh member is preferred over any other.
func (o Observation) Merged() Observation {
	for _, h := range o.Hosts {
		if h.Report != nil && h.Report.EffectiveState().Newer(o.State) {
			o.State = h.Report.EffectiveState()
		}
	}
	var best state.MemberReport
	for _, h := range o.Hosts {
		if !o.Ours(h) || h.Report.Member == nil || h.Report.State.Cluster != o.State.Cluster {
			continue
		}
		m := *h.Report.Member
		if m.Fresh && !best.Fresh || m.Fresh == best.Fresh && cmp.Or(cmp.Compare(m.Term, best.Term), cmp.Compare(m.Applied, best.Applied)) > 0 {
			best = m
		}
	}
	o.Quorum, o.Term, o.Members, o.Leader = best.Fresh, best.Term, best.Members, 0
	if best.Fresh {
		o.Leader = best.Leader
	}
	return o
}

// Host returns the host of that name. If the observation lacks it, the result has no Report.
func (o Observation) Host(name string) Host {
	for _, h := range o.Hosts {
		if h.Name == name {
			return h
		}
	}
	return Host{Name: name}
}

// Ours reports whether the host answered, and belongs to this cluster or to none yet.
func (o Observation) Ours(h Host) bool {
	return h.Report != nil && h.Report.State.Cluster.Follows(o.State.Cluster)
}

// In reports whether the host is ours, and in that phase.
func (o Observation) In(h Host, phase state.Phase) bool { return o.Ours(h) && h.Report.Phase == phase }

// Now is the leader's clock, by which tokens and cordons expire. It is zero if the leader's agent did not answer.
func (o Observation) Now() time.Time {
	if leader, _ := o.MemberByID(o.Leader); leader.Host.Report != nil {
		return leader.Host.Report.Clock
	}
	return time.Time{}
}

// Fence returns the fence of the steps that are decided on this observation.
func (o Observation) Fence() state.Fence { return state.Fence{Cluster: o.State.Cluster, Term: o.Term} }

// Cached returns an observation that computes its MemberStates only once. It must be cloned before it is changed.
func (o Observation) Cached() Observation {
	o.memberStates = o.MemberStates()
	return o
}

// Clone returns an observation whose members and hosts can be changed without changing this one's.
func (o Observation) Clone() Observation {
	o.Members, o.Hosts, o.memberStates = slices.Clone(o.Members), slices.Clone(o.Hosts), nil
	return o
}

// NextVersion increments d's version. Two different states must never share a version: a host would keep the first but acknowledge both.
func (o Observation) NextVersion(d state.ClusterState) state.ClusterState {
	d.Term, d.Version = o.Term, max(o.State.Version /* guard: sent-version */, o.LastSentVersion)+1
	d.Level = d.LevelNeeded()
	return d
}

// AllHostsHave reports whether every host already has d. A state that only some hosts have may be left from an unconfirmed write.
func (o Observation) AllHostsHave(d state.ClusterState) bool {
	return reflect.DeepEqual(d, o.State) && !slices.ContainsFunc(o.Hosts, func(h Host) bool { return h.Report == nil || d.Newer(h.Report.State) })
}

// WithFailures returns the observation with the failures that the host reported replaced.
func (o Observation) WithFailures(host string, failures []state.Failure) Observation {
	o.Hosts = slices.Clone(o.Hosts)
	o.Update(host, func(r *state.Report) { r.Failures = failures })
	return o
}

// Update changes a copy of the host's report, so that the observation it came from stays as it was.
func (o Observation) Update(host string, change func(*state.Report)) {
	for i, h := range o.Hosts {
		if h.Name == host && h.Report != nil {
			r := *h.Report
			if r.Member != nil {
				r.Member = new(*r.Member)
			}
			change(&r)
			o.Hosts[i].Report = &r
		}
	}
}
