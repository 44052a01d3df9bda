package view

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// MemberState is a member together with what is known of its host.
type MemberState struct {
	state.Member
	Host Host
	// Report is nil unless the host reports that it runs the member with this ID.
	Report *state.MemberReport
	// Healthy means that the member has just proved that it follows the leader. It is false if the agent does not answer.
	Healthy bool
	// Started is false for a learner that was added and has never run.
	Started bool
}

// Serving reports whether the member is a voter that answers clients.
func (s MemberState) Serving() bool { return !s.Learner && s.Report != nil && s.Report.Serving }

// Drained reports whether the member has sent its clients elsewhere.
func (s MemberState) Drained() bool { return s.Report != nil && s.Report.DrainedFor > 0 }

// Terminating reports whether the member's agent has been told to end.
func (s MemberState) Terminating() bool { return s.Host.Report != nil && s.Host.Report.Terminating }

// InFullService reports whether the member is a voter that the cluster can count on while another is away.
func (s MemberState) InFullService() bool {
	return /* guard: other-healthy */ s.Healthy && /* guard: other-serving */ s.Serving() && !s.Terminating() && /* guard: voter-busy */ !s.Busy()
}

// MemberStates lists the members with their hosts, sorted by name. Each has its host's name.
// Rules share the list, and must not change it.
func (o Observation) MemberStates() []MemberState {
	if o.memberStates != nil {
		return o.memberStates
	}
	members := make([]MemberState, len(o.Members))
	for i, m := range o.Members {
		s := MemberState{Member: m, Host: hostOf(o, m), Started: m.Name != "" || !m.Learner}
		s.Name = cmp.Or(s.Host.Name, m.Name, m.ID.String())
		if r := s.Host.Report; o.Ours(s.Host) && r.Member != nil && r.Member.ID == m.ID {
			s.Report = r.Member
			s.Healthy = /* guard: proven-fresh */ r.Member.Fresh && r.Member.Term == o.Term && r.Phase == state.Running
		}
		members[i] = s
	}
	slices.SortFunc(members, func(a, b MemberState) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return members
}

// hostOf finds the member's host by member ID. It falls back on the name or address for a member that no host runs.
func hostOf(o Observation, m state.Member) Host {
	for _, match := range []func(Host) bool{
		func(h Host) bool { return o.Ours(h) && h.Report.MemberID == m.ID },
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

// MembersWhere lists the members that keep accepts.
func (o Observation) MembersWhere(keep func(MemberState) bool) []MemberState {
	var kept []MemberState
	for _, s := range o.MemberStates() {
		if keep(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

// Count counts the members that match.
func (o Observation) Count(match func(MemberState) bool) (n int) {
	for _, s := range o.MemberStates() {
		if match(s) {
			n++
		}
	}
	return n
}

// FindMember returns the first member that matches.
func (o Observation) FindMember(match func(MemberState) bool) (MemberState, bool) {
	for _, s := range o.MemberStates() {
		if match(s) {
			return s, true
		}
	}
	return MemberState{}, false
}

// MemberByID returns the member of that ID.
func (o Observation) MemberByID(id api.ID) (MemberState, bool) {
	return o.FindMember(func(s MemberState) bool { return s.ID == id })
}

// MemberOn returns the member on that host.
func (o Observation) MemberOn(host string) (MemberState, bool) {
	return o.FindMember(func(s MemberState) bool { return s.Name == host })
}

// Voters lists the members that vote.
func (o Observation) Voters() []MemberState {
	return o.MembersWhere(func(s MemberState) bool { return !s.Learner })
}

// NodesServing reports whether every node in the config is a voter that serves.
func (o Observation) NodesServing() bool {
	return o.Count(func(s MemberState) bool { return s.Serving() && o.State.Wants(s.Name) }) == len(o.State.Config.Nodes)
}

// FullyServing is nodesServing with no place left vacant. An install waits for that.
func (o Observation) FullyServing() bool {
	return o.NodesServing() && /* guard: all-joined */ o.State.Vacancies() == 0
}

// IsOnlyVoter reports whether the member is the only voter, so that its clients have nowhere else to go.
func (o Observation) IsOnlyVoter(s MemberState) bool { return !s.Learner && len(o.Voters()) == 1 }

// Busy reports whether a maintenance task is running on the member.
func (s MemberState) Busy() bool {
	return s.Report != nil && (s.Report.Store.Defrag.Running || s.Host.Report.Pod.Switching)
}

// Slow reports whether the member is much slower than its peers.
func (s MemberState) Slow() bool { return s.Report != nil && s.Report.WhySlow != "" }

// StreamsSnapshot reports whether a snapshot is being read from the member, or is about to be. A hung store never starts reading.
func (s MemberState) StreamsSnapshot() bool {
	const opensWithin = 3 * time.Second
	return s.Report != nil && (s.Report.Store.Streams > 0 || s.Host.Report.Backup.Running && s.Host.Report.Backup.RunningFor < opensWithin)
}

// MayHaveClients reports whether the member serves, or is still being drained.
func (s MemberState) MayHaveClients() bool {
	return s.Serving() || s.Report != nil && s.Report.Draining
}

// IsStock reports whether stock etcd runs that member, and is connected to a member that follows the leader.
func (o Observation) IsStock(id api.ID) bool {
	return o.State.Migration != nil && slices.ContainsFunc(o.MemberStates(), func(s MemberState) bool {
		return s.Healthy && slices.Contains(s.Report.StockPeers, id)
	})
}

// NamesOf returns the members' names.
func NamesOf(members []MemberState) (names []string) {
	for _, s := range members {
		names = append(names, s.Name)
	}
	return names
}

// MembershipChanges says how etcd's members still differ from the config's nodes.
func MembershipChanges(o Observation) (changes []string) {
	for _, n := range o.State.Config.Nodes {
		switch s, member := o.MemberOn(n.Name); {
		case !member || s.Learner:
			changes = append(changes, n.Name+" is not a voter yet")
		case s.Report != nil && s.Address != s.Host.Address:
			changes = append(changes, "etcd has yet to learn the new address of "+n.Name)
		}
	}
	for _, s := range o.MembersWhere(func(s MemberState) bool { return !o.State.Keeps(s.Name) }) {
		changes = append(changes, s.Name+" is still a member")
	}
	return changes
}

// IsListed reports whether the host is in the config, or is the standby.
func IsListed(o Observation, name string) bool {
	_, listed := o.State.Config.Host(name)
	return listed || o.State.Keeps(name)
}

// Departed reports whether the host is neither listed nor a member.
func Departed(o Observation, name string) bool {
	if IsListed(o, name) {
		return false
	}
	_, member := o.MemberOn(name)
	return /* guard: still-member */ !member
}

// Votes returns the voters, of which the healthy ones are up.
func Votes(o Observation) quorum.Voters {
	return VotesBy(o, func(s MemberState) bool { return s.Healthy })
}

// VotesBy is Votes for another test of being up.
func VotesBy(o Observation, up func(MemberState) bool) quorum.Voters { return VotesOf(o.Voters(), up) }

// VotesOf is VotesBy for members that are not the voters yet.
func VotesOf(members []MemberState, up func(MemberState) bool) quorum.Voters {
	voters := make(quorum.Voters, len(members))
	for i, s := range members {
		voters[i] = quorum.Voter{ID: uint64(s.ID), Up: up(s), Disrupted: !up(s)}
	}
	return voters
}

// Blocker returns another voter that is disrupted, and so keeps that member from being taken out of service.
func Blocker(o Observation, member api.ID, disrupted func(MemberState) bool) (MemberState, bool) {
	id, found := VotesBy(o, func(s MemberState) bool { return !disrupted(s) }).Blocker(uint64(member))
	other, _ := o.MemberByID(api.ID(id))
	return other, found
}
