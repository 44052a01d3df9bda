package plan

import (
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// disarm clears NOSPACE once there is room, and CORRUPT once only the majority's data is served.
func disarm(o Observation) []Step {
	var steps []Step
	for _, kind := range []state.AlarmKind{state.Corrupt, state.NoSpace} {
		if alarm, raised := o.alarm(kind); raised {
			steps = append(steps, Disarm{alarm})
		}
	}
	return steps
}

// mustWaitFor is false for a member that is down during a NOSPACE alarm. Waiting for it would keep the cluster
// read-only until the node is replaced. If it returns without room, it raises the alarm again and is handled then.
func (o Observation) mustWaitFor(s MemberState) bool {
	return !o.alarmed(state.NoSpace) || !o.down(s) || s.Host.Stalled < deadAfter
}

// down reports whether the member is unreachable, as opposed to restarting or catching up.
func (o Observation) down(s MemberState) bool {
	return !s.Healthy && (s.Report == nil || s.Host.BrokenLink != "") && !o.in(s.Host, state.Starting) && !o.in(s.Host, state.Stopping)
}

// riskOfDisarming requires room on every running member, because any member that lacks it would raise the alarm again.
func (o Observation) riskOfDisarming(alarm state.Alarm) error {
	if alarm.Kind == state.Corrupt {
		return o.riskOfLiftingCorrupt()
	}
	for _, s := range o.membersWhere(o.mustWaitFor) {
		switch {
		case !s.Healthy:
			return fmt.Errorf("NOSPACE cannot be lifted while %s", o.describe(s.Host))
		case /* guard: room */ !s.Report.ReachesQuotaPercent(s.Report.Size, disarmBelow):
		case o.wantsDefrag(s) && whyNoDefragSpace(s) != "" && !o.compactsForAlarm():
			return errors.New("NOSPACE cannot be lifted because " + whyNoDefragSpace(s))
		case o.compactsForAlarm() || o.count(o.wantsDefrag)+o.count(o.outdatedSettings) > 0:
			return fmt.Errorf("NOSPACE cannot be lifted until %s has room", s.Name)
		default:
			return errors.New(o.whyFull(s))
		}
	}
	return nil
}

func (o Observation) whyFull(s MemberState) string {
	why := fmt.Sprintf("NOSPACE cannot be lifted because %s holds %s of its quota of %s", s.Name, s.Report.Size, s.Report.Settings.Quota)
	if prefixes := o.store().Prefixes; len(prefixes) > 0 {
		why += ", most of it under " + state.DescribePrefixes(prefixes)
	}
	if m := o.State.Config.Maintenance; m.Compaction.Mode == api.CompactionOff || !m.Defragmentation.On() {
		return why + `; automatic maintenance is off, so run "etcdpivot defrag", or raise storage.quota with "etcdpivot apply"`
	}
	return why + `; that is live data, so raise storage.quota with "etcdpivot apply", or delete keys`
}

func (o Observation) alarmCondition() (api.Condition, bool) {
	c := api.Condition{Type: api.ConditionDegraded, Status: api.True}
	if o.alarmed(state.Corrupt) {
		c.Reason, c.Message = "Corrupt", "etcd refuses writes because it has found that the members' data differs"
		if risk := o.riskOfLiftingCorrupt(); risk != nil {
			c.Message += ": " + risk.Error()
		}
	} else if alarm, raised := o.alarm(state.NoSpace); raised {
		c.Reason, c.Message = "NoSpace", "etcd refuses writes"
		if risk := o.riskOfDisarming(alarm); risk != nil {
			c.Message += ": " + risk.Error()
		}
	}
	return c, c.Reason != ""
}
