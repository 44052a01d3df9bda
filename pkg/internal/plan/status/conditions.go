package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// linkFaultAfter is longer than it takes to open a port, plus a lost packet or two.
const linkFaultAfter = 4 * time.Second

func availableCondition(o view.Observation) api.Condition {
	c := api.Condition{Type: api.ConditionAvailable, Status: api.False}
	switch serving := o.MembersWhere(func(s view.MemberState) bool { return s.Serving() || o.IsStock(s.ID) }); {
	case !o.Quorum:
		c.Reason, c.Message = "NoQuorum", view.WhyNoQuorum(o)
	case len(serving) == 0:
		c.Reason, c.Message = "NoneServing", "no member has its client port open"
	default:
		c.Status, c.Reason = api.True, "QuorumServing"
		c.Message = fmt.Sprintf("%d of %d voters serve", len(serving), len(o.Voters()))
	}
	return c
}

func writableCondition(o view.Observation) api.Condition {
	c, alarmed := alarmCondition(o)
	switch leader, _ := o.MemberByID(o.Leader); {
	case alarmed:
		c.Status = api.False
	case availableCondition(o).Status != api.True:
		c = availableCondition(o)
	case leader.Report == nil:
		c.Status, c.Reason, c.Message = api.Unknown, "LeaderSilent", "the leader's agent does not answer, so the alarms are not known"
	default:
		c.Status, c.Reason, c.Message = api.True, "NoAlarm", "a quorum serves, and no alarm is active"
	}
	c.Type = api.ConditionWritable
	return c
}

func degradedCondition(o view.Observation) api.Condition {
	if c, alarmed := alarmCondition(o); alarmed {
		return c
	}
	if c, differs := differenceCondition(o); differs {
		return c
	}
	var down []string
	for _, h := range o.Hosts {
		s, member := o.MemberOn(h.Name)
		expected := member && !s.Learner || o.State.Installed && o.State.Wants(h.Name)
		if expected && !s.Serving() && !o.IsStock(s.ID) && !o.InMaintenance(h) || o.In(h, state.Blocked) {
			down = append(down, o.Describe(h))
		}
	}
	c := api.Condition{Type: api.ConditionDegraded, Status: api.True}
	switch faults, limping := linkFaults(o), limpingMembers(o); {
	case len(down) > 0:
		c.Reason, c.Message = "MemberDown", strings.Join(down, "; ")
	case o.State.Installed && o.State.Vacancies() > 0:
		c.Reason, c.Message = "NodeMissing", view.DescribeVacancies(o)
	case len(limping) > 0:
		c.Reason, c.Message = "MemberSlow", strings.Join(limping, "; ")
	case len(faults) > 0:
		c.Reason, c.Message = "PortUnreachable", strings.Join(faults, "; ")
	default:
		c.Status, c.Reason, c.Message = api.False, "AsExpected", "no member is down"
	}
	return c
}

// linkFaults lists the unreachable ports. It counts only those that were open for the whole time that they were unreachable.
func linkFaults(o view.Observation) (problems []string) {
	for _, from := range o.MembersWhere(view.MemberState.Serving) {
		for _, fault := range from.Host.Report.LinkFaults {
			if to, _ := o.MemberOn(fault.Host); to.Serving() && min(fault.For, to.Report.OpenFor) >= linkFaultAfter {
				problems = append(problems, fault.Problem)
			}
		}
	}
	return problems
}

func nodesServingCondition(o view.Observation) api.Condition {
	c := api.Condition{Type: api.ConditionNodesServing, Status: api.False, Reason: "NotAllServing"}
	switch {
	case !o.FullyServing():
		var why []string
		for _, wait := range plan.AwaitNodes(o) {
			why = append(why, wait.String())
		}
		c.Message = strings.Join(why, "; ")
	case !o.Quorum:
		// A member still reports Serving for a few seconds after its last freshness proof.
		c.Message = view.WhyNoQuorum(o)
	default:
		c.Status, c.Reason, c.Message = api.True, "AllServing", "every node is a voter and serves"
	}
	return c
}

func upToDateCondition(o view.Observation) api.Condition {
	c := api.Condition{Type: api.ConditionUpToDate, Status: api.False, Reason: "RollingOut"}
	var behind []string
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Report != nil }) {
		// A rollback changes the config too, and its reason must not be hidden meanwhile.
		lacksConfig := o.State.RolledBack == "" && s.Host.Report.EffectiveState().Config.ResourceVersion < o.State.Config.ResourceVersion
		if o.OutdatedPod(s) || o.OutdatedSettings(s) || lacksConfig {
			behind = append(behind, s.Name)
		}
	}
	switch changes := view.MembershipChanges(o); {
	case o.State.Migration != nil && o.State.Migration.Eject:
		c.Reason, c.Message = api.ReasonEjecting, "the cluster is being ejected to stock etcd "+o.State.Migration.Etcd
	case o.State.Migration != nil:
		c.Reason, c.Message = api.ReasonAdopting, "the adoption from stock etcd "+o.State.Migration.Etcd+" has not ended"
	case o.Quorum && len(changes) > 0:
		c.Reason, c.Message = api.ReasonMembershipChanging, strings.Join(changes, "; ")
	case o.State.Vacancies() > 0:
		c.Reason, c.Message = api.ReasonMembershipChanging, view.DescribeVacancies(o)
	case len(behind) > 0:
		c.Message = "the config has yet to reach " + strings.Join(behind, ", ")
	case o.State.RolledBack != "":
		c.Reason, c.Message = api.ReasonRolledBack, o.State.RolledBack+"; the next apply clears this"
	case o.State.Rollout != nil || !o.NodesServing() || !o.Quorum:
		c.Status, c.Reason, c.Message = api.Unknown, "NotAllServing", "not every node serves with the config yet"
	default:
		c.Status, c.Reason, c.Message = api.True, "AsConfigured", "every node runs what the config says"
	}
	return c
}

func alarmCondition(o view.Observation) (api.Condition, bool) {
	c := api.Condition{Type: api.ConditionDegraded, Status: api.True}
	if o.Alarmed(state.Corrupt) {
		c.Reason, c.Message = "Corrupt", plan.WhyCorrupt(o).Error()
	} else if alarm, raised := o.Alarm(state.NoSpace); raised {
		c.Reason, c.Message = "NoSpace", "etcd refuses writes"
		if risk := plan.RiskOfDisarming(o, alarm); risk != nil {
			c.Message += ": " + risk.Error()
		}
	}
	return c, c.Reason != ""
}

// limpingMembers names each with the cause.
func limpingMembers(o view.Observation) (problems []string) {
	for _, s := range o.MembersWhere(view.MemberState.Slow) {
		problems = append(problems, s.Name+": "+s.Report.Limp)
	}
	return problems
}
