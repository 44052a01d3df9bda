package plan

import (
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// disarm clears NOSPACE once there is room, and CORRUPT once only the majority's data is served.
func disarm(o view.Observation) []Step {
	var steps []Step
	for _, kind := range []state.AlarmKind{state.Corrupt, state.NoSpace} {
		if alarm, raised := o.Alarm(kind); raised {
			steps = append(steps, Disarm{alarm})
		}
	}
	return steps
}

// riskOfDisarming requires room on every running member, because any member that lacks it would raise the alarm again.
func riskOfDisarming(o view.Observation, alarm state.Alarm) error {
	if alarm.Kind == state.Corrupt {
		return riskOfLiftingCorrupt(o)
	}
	for _, s := range o.MembersWhere(o.MustWaitFor) {
		switch {
		case !s.Healthy:
			return fmt.Errorf("NOSPACE cannot be lifted while %w", o.Diagnose(s.Host))
		case /* guard: room */ !s.Report.ReachesQuotaPercent(s.Report.Size, disarmBelow):
		case wantsDefrag(o, s) && whyNoDefragSpace(s) != nil && !compactsForAlarm(o):
			return problem.NoRoomForCopy.Of(whyNoDefragSpace(s)).After("NOSPACE cannot be lifted because ")
		case compactsForAlarm(o) || o.Count(func(s view.MemberState) bool { return wantsDefrag(o, s) })+o.Count(o.OutdatedSettings) > 0:
			return fmt.Errorf("NOSPACE cannot be lifted until %s has room", s.Name)
		default:
			return whyFull(o, s)
		}
	}
	return nil
}

func whyFull(o view.Observation, s view.MemberState) error {
	why := fmt.Sprintf("NOSPACE cannot be lifted because %s holds %s of its quota of %s", s.Name, s.Report.Size, s.Report.Settings.Quota)
	if prefixes := o.Store().Prefixes; len(prefixes) > 0 {
		why += ", most of it under " + state.DescribePrefixes(prefixes)
	}
	if m := o.State.Config.Maintenance; m.Compaction.Mode == api.CompactionOff || !m.Defragmentation.On() {
		return problem.MaintenanceOff.On(s.Name, "%s, and automatic maintenance is off", why)
	}
	return problem.QuotaFull.On(s.Name, "%s; that is live data", why)
}

// AlarmProblem describes an active alarm, and what keeps it from being lifted.
func AlarmProblem(o view.Observation, kind state.AlarmKind) problem.Problem {
	general, refuses := problem.NoSpace, "etcd refuses writes"
	if kind == state.Corrupt {
		general, refuses = problem.Corrupt, refuses+" because it has found that the members' data differs"
	}
	alarm, _ := o.Alarm(kind)
	if risk := riskOfDisarming(o, alarm); risk != nil {
		return general.Blaming(risk).After(refuses + ": ")
	}
	return general.New("%s", refuses).Brief()
}
