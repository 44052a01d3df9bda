package plan

import (
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// StepFor returns the next step of a request, and whether that is the last. It is nil if nothing is left to do.
// A refusal of kind NotYet may pass within seconds.
func StepFor(o view.Observation, r state.Request) (step Step, last bool, err error) {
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
			return nil, false, fail.NotYet.Wrap(o.Diagnose(s.Host))
		}
		return MoveLeader{targetOf(s)}, true, nil
	case state.ActionRemove:
		if risk := riskOfRemovingByHand(o, s); risk != nil {
			return nil, false, fail.NotYet.Wrap(risk)
		}
		step = Remove{targetOf(s), "as a client asked"}
		if steps = []Step{step}; s.Healthy && !s.Learner {
			steps = takeOutOfService(o, s, step)
		}
	case state.ActionDefragment:
		if s.Report == nil {
			return nil, false, fail.NotYet.Wrap(o.Diagnose(s.Host))
		} else if why := whyNoDefragSpace(s); why != nil {
			return nil, false, fail.Unsafe.Wrap(why)
		}
		step = Defragment{targetOf(s), s.Report.Store.Defrag.Served, pauseOf(o, s)}
		if steps = beginTask(o, maintenanceTask{step: step}, s); whyBlocked(o, steps[0]) != nil {
			return nil, false, fail.NotYet.Wrap(whyBlocked(o, steps[0]))
		}
	default:
		return nil, false, fail.Invalid.Errorf("%q is not an action that this etcdpivot supports", r.Action)
	}
	if wait, idle := steps[0].(Wait); idle {
		return nil, false, fail.NotYet.Wrap(wait.Why)
	}
	return steps[0], steps[0] == step, nil
}
