package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// linkFaultAfter is longer than it takes to open a port, plus a lost packet or two.
const linkFaultAfter = 4 * time.Second

func (o Observation) availableCondition() api.Condition {
	c := api.Condition{Type: api.ConditionAvailable, Status: api.False}
	switch serving := o.membersWhere(func(s MemberState) bool { return s.Serving() || o.isStock(s.ID) }); {
	case !o.Quorum:
		c.Reason, c.Message = "NoQuorum", o.whyNoQuorum()
	case len(serving) == 0:
		c.Reason, c.Message = "NoneServing", "no member has its client port open"
	default:
		c.Status, c.Reason = api.True, "QuorumServing"
		c.Message = fmt.Sprintf("%d of %d voters serve", len(serving), len(o.Voters()))
	}
	return c
}

func (o Observation) writableCondition() api.Condition {
	c, alarmed := o.alarmCondition()
	switch leader, _ := o.MemberByID(o.Leader); {
	case alarmed:
		c.Status = api.False
	case o.availableCondition().Status != api.True:
		c = o.availableCondition()
	case leader.Report == nil:
		c.Status, c.Reason, c.Message = api.Unknown, "LeaderSilent", "the leader's agent does not answer, so the alarms are not known"
	default:
		c.Status, c.Reason, c.Message = api.True, "NoAlarm", "a quorum serves, and no alarm is active"
	}
	c.Type = api.ConditionWritable
	return c
}

func (o Observation) degradedCondition() api.Condition {
	if c, alarmed := o.alarmCondition(); alarmed {
		return c
	}
	if c, differs := o.differenceCondition(); differs {
		return c
	}
	var down []string
	for _, h := range o.Hosts {
		s, member := o.MemberOn(h.Name)
		expected := member && !s.Learner || o.State.Installed && o.State.Wants(h.Name)
		if expected && !s.Serving() && !o.isStock(s.ID) && !o.inMaintenance(h) || o.in(h, state.Blocked) {
			down = append(down, o.describe(h))
		}
	}
	c := api.Condition{Type: api.ConditionDegraded, Status: api.True}
	switch faults, limping := o.linkFaults(), o.limpingMembers(); {
	case len(down) > 0:
		c.Reason, c.Message = "MemberDown", strings.Join(down, "; ")
	case o.State.Installed && o.State.Vacancies() > 0:
		c.Reason, c.Message = "NodeMissing", o.describeVacancies()
	case len(limping) > 0:
		c.Reason, c.Message = "MemberSlow", strings.Join(limping, "; ")
	case len(faults) > 0:
		c.Reason, c.Message = "PortUnreachable", strings.Join(faults, "; ")
	default:
		c.Status, c.Reason, c.Message = api.False, "AsExpected", "no member is down"
	}
	return c
}

// inMaintenance reports whether the host's member was taken out of service on purpose.
func (o Observation) inMaintenance(h Host) bool {
	// A healthy voter has its client port closed only just before, during or just after a drain.
	if s, _ := o.MemberOn(h.Name); s.Healthy && (!s.Learner || s.drained()) || s.busy() {
		return true
	}
	return slices.ContainsFunc(o.Hosts, func(leader Host) bool {
		return o.ours(leader) && leader.Report.Maintenance.Host == h.Name && (h.Report != nil || leader.Report.Maintenance.NewPod)
	})
}

// linkFaults lists the unreachable ports. It counts only those that were open for the whole time that they were unreachable.
func (o Observation) linkFaults() (problems []string) {
	for _, from := range o.membersWhere(MemberState.Serving) {
		for _, fault := range from.Host.Report.LinkFaults {
			if to, _ := o.MemberOn(fault.Host); to.Serving() && min(fault.For, to.Report.OpenFor) >= linkFaultAfter {
				problems = append(problems, fault.Problem)
			}
		}
	}
	return problems
}

func (o Observation) nodesServingCondition() api.Condition {
	c := api.Condition{Type: api.ConditionNodesServing, Status: api.False, Reason: "NotAllServing"}
	switch {
	case !o.fullyServing():
		var why []string
		for _, wait := range awaitNodes(o) {
			why = append(why, wait.String())
		}
		c.Message = strings.Join(why, "; ")
	case !o.Quorum:
		// A member still reports Serving for a few seconds after its last freshness proof.
		c.Message = o.whyNoQuorum()
	default:
		c.Status, c.Reason, c.Message = api.True, "AllServing", "every node is a voter and serves"
	}
	return c
}

func (o Observation) upToDateCondition() api.Condition {
	c := api.Condition{Type: api.ConditionUpToDate, Status: api.False, Reason: "RollingOut"}
	var behind []string
	for _, s := range o.membersWhere(func(s MemberState) bool { return s.Report != nil }) {
		// A rollback changes the config too, and its reason must not be hidden meanwhile.
		lacksConfig := o.State.RolledBack == "" && s.Host.Report.EffectiveState().Config.ResourceVersion < o.State.Config.ResourceVersion
		if o.outdatedPod(s) || o.outdatedSettings(s) || lacksConfig {
			behind = append(behind, s.Name)
		}
	}
	switch changes := o.membershipChanges(); {
	case o.State.Migration != nil && o.State.Migration.Eject:
		c.Reason, c.Message = api.ReasonEjecting, "the cluster is being ejected to stock etcd "+o.State.Migration.Etcd
	case o.State.Migration != nil:
		c.Reason, c.Message = api.ReasonAdopting, "the adoption from stock etcd "+o.State.Migration.Etcd+" has not ended"
	case o.Quorum && len(changes) > 0:
		c.Reason, c.Message = api.ReasonMembershipChanging, strings.Join(changes, "; ")
	case o.State.Vacancies() > 0:
		c.Reason, c.Message = api.ReasonMembershipChanging, o.describeVacancies()
	case len(behind) > 0:
		c.Message = "the config has yet to reach " + strings.Join(behind, ", ")
	case o.State.RolledBack != "":
		c.Reason, c.Message = api.ReasonRolledBack, o.State.RolledBack+"; the next apply clears this"
	case o.State.Rollout != nil || !o.nodesServing() || !o.Quorum:
		c.Status, c.Reason, c.Message = api.Unknown, "NotAllServing", "not every node serves with the config yet"
	default:
		c.Status, c.Reason, c.Message = api.True, "AsConfigured", "every node runs what the config says"
	}
	return c
}

// membershipChanges says how etcd's members still differ from the config's nodes.
func (o Observation) membershipChanges() (changes []string) {
	for _, n := range o.State.Config.Nodes {
		switch s, member := o.MemberOn(n.Name); {
		case !member || s.Learner:
			changes = append(changes, n.Name+" is not a voter yet")
		case s.Report != nil && s.Address != s.Host.Address:
			changes = append(changes, "etcd has yet to learn the new address of "+n.Name)
		}
	}
	for _, s := range o.membersWhere(func(s MemberState) bool { return !o.State.Keeps(s.Name) }) {
		changes = append(changes, s.Name+" is still a member")
	}
	return changes
}
