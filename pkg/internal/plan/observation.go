package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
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

	// memberStates caches MemberStates. Next sets it on its own copy of the observation only.
	memberStates []MemberState
}

// Host is one machine that is, was or should be a member.
type Host struct {
	Name    string
	Address netip.Addr
	// Report is nil if the agent did not answer, and then ReportError says why.
	Report      *state.Report
	ReportError string
	// BrokenLink says why the observer cannot reach the host's peer port.
	BrokenLink string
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
		if !o.ours(h) || h.Report.Member == nil || h.Report.State.Cluster != o.State.Cluster {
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

// ours reports whether the host answered, and belongs to this cluster or to none yet.
func (o Observation) ours(h Host) bool {
	return h.Report != nil && h.Report.State.Cluster.Follows(o.State.Cluster)
}

func (o Observation) in(h Host, phase state.Phase) bool { return o.ours(h) && h.Report.Phase == phase }

// MemberState is a member together with what is known of its host.
type MemberState struct {
	state.Member
	Host Host
	// Report is nil unless the host reports that it runs the member with this ID.
	Report *state.MemberReport
	// Healthy means that the member has just proved that it follows the leader. It is false if the agent does not answer.
	Healthy bool
	// started is false for a learner that was added and has never run.
	started bool
}

// Serving reports whether the member is a voter that answers clients.
func (s MemberState) Serving() bool { return !s.Learner && s.Report != nil && s.Report.Serving }

func (s MemberState) drained() bool { return s.Report != nil && s.Report.DrainedFor > 0 }

func (s MemberState) terminating() bool { return s.Host.Report != nil && s.Host.Report.Terminating }

// inFullService reports whether the member is a voter that the cluster can count on while another is away.
func (s MemberState) inFullService() bool {
	return /* guard: other-healthy */ s.Healthy && /* guard: other-serving */ s.Serving() && !s.terminating() && /* guard: voter-busy */ !s.busy()
}

func (s MemberState) target() Target { return Target{ID: s.ID, Host: s.Name} }

// MemberStates lists the members with their hosts, sorted by name. Each has its host's name.
// Rules share the list, and must not change it.
func (o Observation) MemberStates() []MemberState {
	if o.memberStates != nil {
		return o.memberStates
	}
	members := make([]MemberState, len(o.Members))
	for i, m := range o.Members {
		s := MemberState{Member: m, Host: o.hostOf(m), started: m.Name != "" || !m.Learner}
		s.Name = cmp.Or(s.Host.Name, m.Name, m.ID.String())
		if r := s.Host.Report; o.ours(s.Host) && r.Member != nil && r.Member.ID == m.ID {
			s.Report = r.Member
			s.Healthy = /* guard: proven-fresh */ r.Member.Fresh && r.Member.Term == o.Term && r.Phase == state.Running
		}
		members[i] = s
	}
	slices.SortFunc(members, func(a, b MemberState) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return members
}

// hostOf finds the member's host by member ID. It falls back on the name or address for a member that no host runs.
func (o Observation) hostOf(m state.Member) Host {
	for _, match := range []func(Host) bool{
		func(h Host) bool { return o.ours(h) && h.Report.MemberID == m.ID },
		func(h Host) bool { return h.Name == m.Name },
		// A host that is gone may have had the same address.
		func(h Host) bool { return m.Name == "" && h.Address == m.Address && h.Report != nil },
		func(h Host) bool { return m.Name == "" && h.Address == m.Address },
	} {
		if i := slices.IndexFunc(o.Hosts, match); i >= 0 {
			return o.Hosts[i]
		}
	}
	return Host{}
}

func (o Observation) membersWhere(keep func(MemberState) bool) []MemberState {
	var kept []MemberState
	for _, s := range o.MemberStates() {
		if keep(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

func (o Observation) count(match func(MemberState) bool) (n int) {
	for _, s := range o.MemberStates() {
		if match(s) {
			n++
		}
	}
	return n
}

func (o Observation) findMember(match func(MemberState) bool) (MemberState, bool) {
	for _, s := range o.MemberStates() {
		if match(s) {
			return s, true
		}
	}
	return MemberState{}, false
}

// MemberByID returns the member of that ID.
func (o Observation) MemberByID(id api.ID) (MemberState, bool) {
	return o.findMember(func(s MemberState) bool { return s.ID == id })
}

// MemberOn returns the member on that host.
func (o Observation) MemberOn(host string) (MemberState, bool) {
	return o.findMember(func(s MemberState) bool { return s.Name == host })
}

// Voters lists the members that vote.
func (o Observation) Voters() []MemberState {
	return o.membersWhere(func(s MemberState) bool { return !s.Learner })
}

// nodesServing reports whether every node in the config is a voter that serves.
func (o Observation) nodesServing() bool {
	return o.count(func(s MemberState) bool { return s.Serving() && o.State.Wants(s.Name) }) == len(o.State.Config.Nodes)
}

// fullyServing is nodesServing with no place left vacant. An install waits for that.
func (o Observation) fullyServing() bool {
	return o.nodesServing() && /* guard: all-joined */ o.State.Vacancies() == 0
}

// Successor picks the next leader after the given member. It prefers a node that stays, then one that does not limp, and then
// the one connected longest, because etcd lets a leader remove a member only after being connected for 5 s.
func (o Observation) Successor(after api.ID) (Target, bool) {
	candidates := o.membersWhere(func(s MemberState) bool {
		return s.ID != after && !o.cordoned(s) && !o.outvoted(s) && o.tooOld(s.Host) == nil && /* guard: successor-serves */ s.Healthy && /* guard: successor-serves */ s.Serving()
	})
	if len(candidates) == 0 {
		return Target{}, false
	}
	slices.SortStableFunc(candidates, func(a, b MemberState) int { return cmp.Compare(b.Report.Uptime, a.Report.Uptime) })
	candidates = slices.Concat(slices.DeleteFunc(slices.Clone(candidates), MemberState.limps), candidates)
	staying := slices.IndexFunc(candidates, func(s MemberState) bool { return o.State.Wants(s.Name) && !s.terminating() })
	return candidates[max(staying, 0)].target(), true
}

// now is the leader's clock, by which tokens and cordons expire. It is zero if the leader's agent did not answer.
func (o Observation) now() time.Time {
	if leader, _ := o.MemberByID(o.Leader); leader.Host.Report != nil {
		return leader.Host.Report.Clock
	}
	return time.Time{}
}

// Fence returns the fence of the steps that are decided on this observation.
func (o Observation) Fence() state.Fence { return state.Fence{Cluster: o.State.Cluster, Term: o.Term} }
