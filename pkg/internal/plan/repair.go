package plan

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// removeDead removes the members that will never serve again. It never removes a voter in the config just because it is
// down: that takes a report from the voter's own host that the data is gone.
func removeDead(o view.Observation) []Step {
	var steps []Step
	for _, s := range o.MemberStates() {
		if why := whyDead(o, s); why != "" {
			steps = append(steps, Remove{targetOf(s), why})
		}
	}
	return steps
}

func whyDead(o view.Observation, s view.MemberState) string {
	wanted := o.State.Keeps(s.Name)
	switch {
	case /* guard: unwanted-learner */ s.Learner && /* guard: unwanted-learner */ !wanted:
		return "which is not in the config"
	case s.Healthy:
		return ""
	case /* guard: no-data */ o.In(s.Host, state.NoData) && !unclaimed(o, s):
		return "whose data is gone"
	case s.Learner && /* guard: stalled-learner */ s.Host.Stalled > view.StallLimit(o):
		return "a learner that has stalled"
	case /* guard: wanted-voter */ wanted, s.Host.Name != "" && s.Host.Stalled < view.DeadAfter:
		return ""
	case /* guard: dead-node */ s.Name != api.BootstrapName:
		return "which is down and not in the config"
	case /* guard: dead-bootstrap-held */ !o.State.AwaitsRelease() && ( /* guard: nodes-serve */ o.FullyServing() || /* guard: joiner-waits */ len(joiners(o)) > 0):
		// Keep the bootstrap member until it is not needed or blocks a join, because it may come back and vote.
		return "which is down and no longer needed"
	}
	return ""
}

// followAddresses updates the peer address of a member whose host has moved, so that the member keeps its data.
func followAddresses(o view.Observation) []Step {
	var steps []Step
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Report != nil && /* guard: moved */ s.Host.Address != s.Address }) {
		steps = append(steps, Readdress{targetOf(s), s.Host.Address})
	}
	return steps
}

// Relief returns the step that takes leadership off that host's member if it is slow, and the observation that it is to be carried out with.
//
// It is no rule of Next, because under a slow leader the freshness proofs take longer than a report waits, and then no rule runs.
// A proof of the last few seconds will do here: a member that no longer leads refuses the step, and a transfer risks no quorum.
func Relief(o view.Observation, host string) (_ view.Observation, step MoveLeader, due bool) {
	o = o.Clone()
	for i, h := range o.Hosts {
		if h.Report != nil && h.Report.Member != nil && h.Report.Member.Serving {
			report, member := *h.Report, *h.Report.Member
			member.Fresh, report.Member, o.Hosts[i].Report = true, &member, &report
		}
	}
	o = o.Merged()
	leader, _ := o.MemberByID(o.Leader)
	to, found := Successor(o, o.Leader)
	successor, _ := o.MemberByID(to.ID)
	step = MoveLeader{to}
	// The hand-over and a migration move leadership for reasons of their own.
	settled := o.State.Installed && o.State.Migration == nil && o.State.Wants(to.Host)
	return o, step, settled && leader.Name == host && leader.Slow() && found && !successor.Slow() && whyBlocked(o, step) == nil
}
