package plan

import "github.com/etcdpivot/etcdpivot/pkg/api"

// leaver returns the voter whose turn it is to go: the bootstrap member, or a node that left
// the config. None goes until every node serves, so a replacement is always added first.
func (o Observation) leaver() (Seat, bool) {
	if !o.nodesServing() {
		return Seat{}, false
	}
	leaving := func(s Seat) bool {
		if s.Name == api.BootstrapName {
			return !o.Desired.held() && !o.awaitsFirstPublication()
		}
		return !s.Learner && !o.Desired.Wants(s.Name)
	}
	// One that is drained goes on leaving, or it would block the others.
	if s, ok := o.seatWhere(func(s Seat) bool { return leaving(s) && s.drained() }); ok {
		return s, true
	}
	return o.seatWhere(leaving)
}

// retireLeavers takes a live member out once nothing depends on it.
func retireLeavers(o Observation) []Step {
	s, ok := o.leaver()
	if !ok {
		return o.awaitRelease()
	}
	switch {
	case !s.Healthy:
		return waitf("%s", o.describe(s.Host))
	case o.mayBeListed(s):
		return waitf("the Endpoints may still list %s", s.Name)
	}
	return o.stepAside(s, Remove{s.target(), "which has handed over"})
}

// stepAside is the one way out of service. It ends with the given step.
func (o Observation) stepAside(s Seat, then Step) []Step {
	switch {
	case s.ID == o.Leader:
		// Leadership goes before the clients: watches that reopen during an election would fail.
		if to, ok := o.Successor(s.ID); ok {
			return []Step{MoveLeader{to}}
		}
		return waitf("no node is fresh enough to lead")
	case s.State.DrainedFor < drainMargin:
		return []Step{Drain{s.target()}}
	}
	return []Step{then}
}

// awaitRelease says when nothing will move until the user releases the bootstrap member.
func (o Observation) awaitRelease() []Step {
	switch boot, member := o.SeatOf(api.BootstrapName); {
	case !member || !o.Desired.held():
	case o.nodesServing():
		return waitf(`the nodes serve, and bootstrap.removal is Manual; run "etcdpivot release" to hand over`)
	case boot.Host.Stalled >= deadAfter && len(o.joiners()) > 0:
		return waitf(`%s is down, and bootstrap.removal is Manual; start it, or run "etcdpivot release" to go on without it`, boot.Name)
	}
	return nil
}
