package plan

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// deadAfter is longer than a process restart. After it, an unwanted member that is down is no longer waited for.
	deadAfter = 10 * time.Second
	// A learner shows no progress while it opens the snapshot that it received, and larger snapshots take longer.
	stallAfter  = 30 * time.Second
	stallPerGiB = 30 * time.Second
)

// removeDead removes the members that will never serve again. It never removes a voter in the config just because it is
// down: that takes a report from the voter's own host that the data is gone.
func removeDead(o Observation) []Step {
	var steps []Step
	for _, s := range o.MemberStates() {
		if why := o.whyDead(s); why != "" {
			steps = append(steps, Remove{s.target(), why})
		}
	}
	return steps
}

func (o Observation) whyDead(s MemberState) string {
	wanted := o.State.Keeps(s.Name)
	switch {
	case /* guard: unwanted-learner */ s.Learner && /* guard: unwanted-learner */ !wanted:
		return "which is not in the config"
	case s.Healthy:
		return ""
	case /* guard: no-data */ o.in(s.Host, state.NoData) && !o.unclaimed(s):
		return "whose data is gone"
	case s.Learner && /* guard: stalled-learner */ s.Host.Stalled > o.stallLimit():
		return "a learner that has stalled"
	case /* guard: wanted-voter */ wanted, s.Host.Name != "" && s.Host.Stalled < deadAfter:
		return ""
	case /* guard: dead-node */ s.Name != api.BootstrapName:
		return "which is down and not in the config"
	case /* guard: dead-bootstrap-held */ !o.State.AwaitsRelease() && ( /* guard: nodes-serve */ o.fullyServing() || /* guard: joiner-waits */ len(o.joiners()) > 0):
		// Keep the bootstrap member until it is not needed or blocks a join, because it may come back and vote.
		return "which is down and no longer needed"
	}
	return ""
}

func (o Observation) stallLimit() time.Duration {
	return stallAfter + time.Duration(float64(stallPerGiB)*float64(o.dataSize())/float64(api.GiB))
}

func (o Observation) dataSize() api.Size { return o.leaderState().Size }

// followAddresses updates the peer address of a member whose host has moved, so that the member keeps its data.
func followAddresses(o Observation) []Step {
	var steps []Step
	for _, s := range o.membersWhere(func(s MemberState) bool { return s.Report != nil && /* guard: moved */ s.Host.Address != s.Address }) {
		steps = append(steps, Readdress{s.target(), s.Host.Address})
	}
	return steps
}
