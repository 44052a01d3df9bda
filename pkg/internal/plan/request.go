package plan

import (
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// StepFor returns the next step of a request, and whether that is the last. It is nil if nothing is left to do.
// A refusal of kind NotYet may pass within seconds.
func (o Observation) StepFor(r state.Request) (step Step, last bool, err error) {
	s, member := o.MemberByID(r.Member)
	if !member {
		return nil, false, fail.Unsafe.Errorf("%s is not a member", r.Member)
	}
	var steps []Step
	switch r.Action {
	case state.ActionLead:
		if s.ID == o.Leader {
			return nil, true, nil
		} else if !s.Healthy || !s.Serving() {
			return nil, false, fail.NotYet.Errorf("%s", o.describe(s.Host))
		}
		return MoveLeader{s.target()}, true, nil
	case state.ActionRemove:
		if risk := o.riskOfRemovingByHand(s); risk != nil {
			return nil, false, fail.NotYet.Wrap(risk)
		}
		step = Remove{s.target(), "as a client asked"}
		if steps = []Step{step}; s.Healthy && !s.Learner {
			steps = o.takeOutOfService(s, step)
		}
	case state.ActionDefragment:
		if s.Report == nil {
			return nil, false, fail.NotYet.Errorf("%s", o.describe(s.Host))
		} else if why := whyNoDefragSpace(s); why != "" {
			return nil, false, fail.Unsafe.Errorf("%s", why)
		}
		step = Defragment{s.target(), s.Report.Store.Defrag.Served, o.pause(s)}
		if steps = o.beginTask(maintenanceTask{step: step}, s); o.whyBlocked(steps[0]) != "" {
			return nil, false, fail.NotYet.Errorf("%s", o.whyBlocked(steps[0]))
		}
	default:
		return nil, false, fail.Invalid.Errorf("%q is not an action that this etcdpivot supports", r.Action)
	}
	if wait, idle := steps[0].(Wait); idle {
		return nil, false, fail.NotYet.Errorf("%s", wait.Why)
	}
	return steps[0], steps[0] == step, nil
}
