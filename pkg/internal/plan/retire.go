package plan

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// nextToRemove returns the next voter to remove: the bootstrap member, or a node that is no longer in the config. It
// returns none until every node serves, so a replacement is always added first, and none while it may hold the right data.
func (o Observation) nextToRemove() (MemberState, bool) {
	if /* guard: add-first */ !o.nodesServing() || o.inDispute() {
		return MemberState{}, false
	}
	leaving := func(s MemberState) bool {
		if s.Name == api.BootstrapName {
			return /* guard: hand-over-held */ !o.State.AwaitsRelease() && /* guard: all-joined */ o.State.Vacancies() == 0 && !o.awaitsFirstPublication()
		}
		return !s.Learner && !o.State.Wants(s.Name)
	}
	// Finish with a member that is already drained, or it would block the others.
	if s, ok := o.findMember(func(s MemberState) bool { return leaving(s) && s.drained() }); ok {
		return s, true
	}
	return o.findMember(leaving)
}

// removeLeaving takes a live member out once nothing depends on it.
func removeLeaving(o Observation) []Step {
	s, ok := o.nextToRemove()
	if !ok {
		return o.awaitRelease()
	}
	switch {
	case !s.Healthy:
		return waitf("%s", o.describe(s.Host))
	case /* guard: unlist-first */ o.mayBeListed(s):
		return waitf("the Endpoints may still list %s", s.Name)
	case s.Host.Report.Backup.Uncopied:
		return waitf("the other nodes are copying the snapshots of %s", s.Name)
	}
	return o.takeOutOfService(s, Remove{s.target(), "which has handed over"})
}

// takeOutOfService returns the next step of the only way out of service: move leadership, drain, and then the given step.
func (o Observation) takeOutOfService(s MemberState, then Step) []Step {
	switch {
	case /* guard: leader-moves */ s.ID == o.Leader:
		// Move leadership before the clients, because watches that reopen during an election would fail.
		if to, ok := o.Successor(s.ID); ok {
			return []Step{MoveLeader{to}}
		}
		return waitf("no node is fresh enough to lead")
	case /* guard: drain-planned */ s.Report.DrainedFor < drainMargin:
		return []Step{Drain{s.target()}}
	}
	return []Step{then}
}

// awaitRelease reports a Wait if progress depends on the user releasing the bootstrap member.
func (o Observation) awaitRelease() []Step {
	switch boot, member := o.MemberOn(api.BootstrapName); {
	case !member || !o.State.AwaitsRelease():
	case o.fullyServing():
		return waitf(`the nodes serve, and bootstrap.removal is Manual; run "etcdpivot release" to hand over`)
	case boot.Host.Stalled >= deadAfter && len(o.joiners()) > 0:
		return waitf(`%s is down, and bootstrap.removal is Manual; start it, or run "etcdpivot release" to go on without it`, boot.Name)
	}
	return nil
}

// RiskOfErasing says why a host that has left must keep its copy of the data, or returns nil.
func (o Observation) RiskOfErasing(host string, member api.ID) error {
	_, listed := o.MemberByID(member)
	_, runs := o.MemberOn(host)
	switch {
	case /* guard: erase-quorum */ !o.Quorum || /* guard: erase-quorum */ o.voterCount().spare() < 0:
		return fail.NotYet.Errorf("no healthy majority of the voters answers")
	case listed || runs || o.State.Keeps(host):
		return fail.Unsafe.Errorf("%s has not left the cluster", host)
	case !o.State.Installed:
		return fail.NotYet.Errorf("the install is not complete")
	case o.inDispute() || o.alarmed(state.Corrupt):
		return fail.Unsafe.Errorf("the members' data differs")
	}
	return nil
}
