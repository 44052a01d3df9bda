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
