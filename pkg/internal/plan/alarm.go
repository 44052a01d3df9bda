package plan

import (
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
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

// RiskOfDisarming requires room on every running member, because any member that lacks it would raise the alarm again.
func RiskOfDisarming(o view.Observation, alarm state.Alarm) error {
	if alarm.Kind == state.Corrupt {
		return riskOfLiftingCorrupt(o)
	}
	for _, s := range o.MembersWhere(o.MustWaitFor) {
		switch {
		case !s.Healthy:
			return fmt.Errorf("NOSPACE cannot be lifted while %s", o.Describe(s.Host))
		case /* guard: room */ !s.Report.ReachesQuotaPercent(s.Report.Size, disarmBelow):
		case wantsDefrag(o, s) && whyNoDefragSpace(s) != "" && !compactsForAlarm(o):
			return errors.New("NOSPACE cannot be lifted because " + whyNoDefragSpace(s))
		case compactsForAlarm(o) || o.Count(func(s view.MemberState) bool { return wantsDefrag(o, s) })+o.Count(o.OutdatedSettings) > 0:
			return fmt.Errorf("NOSPACE cannot be lifted until %s has room", s.Name)
		default:
			return errors.New(whyFull(o, s))
		}
	}
	return nil
}

func whyFull(o view.Observation, s view.MemberState) string {
	why := fmt.Sprintf("NOSPACE cannot be lifted because %s holds %s of its quota of %s", s.Name, s.Report.Size, s.Report.Settings.Quota)
	if prefixes := o.Store().Prefixes; len(prefixes) > 0 {
		why += ", most of it under " + state.DescribePrefixes(prefixes)
	}
	if m := o.State.Config.Maintenance; m.Compaction.Mode == api.CompactionOff || !m.Defragmentation.On() {
		return why + `; automatic maintenance is off, so run "etcdpivot defrag", or raise storage.quota with "etcdpivot apply"`
	}
	return why + `; that is live data, so raise storage.quota with "etcdpivot apply", or delete keys`
}
