package status

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// linkFaultAfter is longer than it takes to open a port, plus a lost packet or two.
const linkFaultAfter = 4 * time.Second

// aspects derives each condition.
var aspects = map[api.ConditionType]func(view.Observation) view.Aspect{
	api.ConditionAvailable:    available,
	api.ConditionDegraded:     degraded,
	api.ConditionPublished:    view.Published,
	api.ConditionNodesServing: nodesServing,
	api.ConditionUpToDate:     upToDate,
	api.ConditionBackedUp:     backedUp,
	api.ConditionWritable:     writable,
}

func available(o view.Observation) view.Aspect {
	serving := o.Count(func(s view.MemberState) bool { return s.Serving() || o.IsStock(s.ID) })
	switch {
	case !o.Quorum:
		return withoutQuorum(view.WhyNoQuorum(o), serving)
	case serving == 0:
		return view.Troubled(api.False, "NoneServing", problem.InMaintenance.New("no member has its client port open").Brief())
	}
	return view.Sound(api.True, "QuorumServing", "%d of %d voters serve", serving, len(o.Voters()))
}

// withoutQuorum tells voters that are too slow to show their quorum from voters that have none.
func withoutQuorum(why problem.Problem, serving int) view.Aspect {
	switch {
	case why.Kind != problem.Overloaded && why.Kind != problem.DiskHangs && why.Kind != problem.HostUnresponsive:
		return view.Troubled(api.False, "NoQuorum", why)
	case serving > 0:
		// A proof has passed within the last seconds, so requests may only be slow.
		return view.Troubled(api.Unknown, string(why.Kind.Code), why)
	}
	return view.Troubled(api.False, string(why.Kind.Code), why)
}

// writable has no problems of its own: they are those of available and degraded.
func writable(o view.Observation) view.Aspect {
	leader, _ := o.MemberByID(o.Leader)
	switch reason, alarms := alarmProblems(o); {
	case len(alarms) > 0:
		return view.Sound(api.False, reason, "%s", problem.Join(alarms))
	case available(o).Status != api.True:
		return view.Aspect{Condition: available(o).Condition}
	case leader.Report == nil:
		return view.Sound(api.Unknown, "LeaderSilent", "the leader's agent does not answer, so the alarms are not known")
	}
	return view.Sound(api.True, "NoAlarm", "a quorum serves, and no alarm is active")
}

// degraded takes its reason and its message from the worst kind of trouble, and has the problems of every kind.
func degraded(o view.Observation) view.Aspect {
	aspect := view.Sound(api.False, "AsExpected", "no member is down")
	for _, find := range []func(view.Observation) (string, []problem.Problem){
		alarmProblems, differenceProblems, membersDown, nodesMissing, membersSlow, linkFaults,
	} {
		if reason, problems := find(o); aspect.Status == api.True {
			aspect.Problems = append(aspect.Problems, problems...)
		} else if len(problems) > 0 {
			aspect = view.Troubled(api.True, reason, problems...)
		}
	}
	return aspect
}

func alarmProblems(o view.Observation) (reason string, _ []problem.Problem) {
	switch {
	case o.Alarmed(state.Corrupt):
		return "Corrupt", []problem.Problem{plan.AlarmProblem(o, state.Corrupt)}
	case o.Alarmed(state.NoSpace):
		return "NoSpace", []problem.Problem{plan.AlarmProblem(o, state.NoSpace)}
	}
	return "", nil
}

func differenceProblems(o view.Observation) (reason string, problems []problem.Problem) {
	if risk := view.RiskInDispute(o); risk != nil {
		return api.ReasonDataDisputed, []problem.Problem{problem.DataDisputed.Of(risk)}
	}
	for _, s := range o.MembersWhere(o.Outvoted) {
		found, _ := o.State.Differences.Of(s.ID)
		next := cmp.Or(plan.RiskOfReplacing(o, s), errors.New("it is being replaced"))
		problems = append(problems, problem.DataDiffers.Blaming(next).After(
			fmt.Sprintf("the data of %s differs from the majority's %s; ", s.Name, found.Where())))
	}
	// The leader cannot record a difference while the level cannot rise, or while too few agents answer.
	if last, _ := view.LastComparison(o); len(problems) == 0 && last.Confirmed && len(plan.RecordDifferences(o)) > 0 {
		where := state.Difference{Revision: last.Revision, Keys: last.Keys}.Where()
		problems = append(problems, problem.DataDiffers.New("the members' data differs %s", where).Brief())
	}
	return api.ReasonDataDiffers, problems
}

func membersDown(o view.Observation) (reason string, problems []problem.Problem) {
	for _, h := range o.Hosts {
		s, member := o.MemberOn(h.Name)
		expected := member && !s.Learner || o.State.Installed && o.State.Wants(h.Name)
		if expected && !s.Serving() && !o.IsStock(s.ID) && !o.InMaintenance(h) || o.In(h, state.Blocked) {
			problems = append(problems, o.Diagnose(h))
		}
	}
	return "MemberDown", problems
}

func nodesMissing(o view.Observation) (reason string, problems []problem.Problem) {
	if o.State.Installed && o.State.Vacancies() > 0 {
		problems = append(problems, view.VacancyProblem(o))
	}
	return "NodeMissing", problems
}

func membersSlow(o view.Observation) (reason string, problems []problem.Problem) {
	for _, s := range o.MembersWhere(view.MemberState.Slow) {
		problems = append(problems, problem.MemberSlow.On(s.Name, "%s: %s", s.Name, s.Report.WhySlow).Brief())
	}
	return "MemberSlow", problems
}

// linkFaults counts only the ports that were open for the whole time that they were unreachable.
func linkFaults(o view.Observation) (reason string, problems []problem.Problem) {
	for _, from := range o.MembersWhere(view.MemberState.Serving) {
		for _, fault := range from.Host.Report.LinkFaults {
			if to, _ := o.MemberOn(fault.Host); to.Serving() && min(fault.For, to.Report.OpenFor) >= linkFaultAfter {
				code := cmp.Or(fault.Code, problem.PortUnreachable.Code)
				problems = append(problems, problem.Reported(api.Finding{Host: fault.Host, Code: code, Cause: fault.Problem, Cure: fault.Cure}))
			}
		}
	}
	return "PortUnreachable", problems
}

func nodesServing(o view.Observation) view.Aspect {
	switch {
	case !o.FullyServing():
		var why []string
		for _, wait := range plan.AwaitNodes(o) {
			why = append(why, wait.String())
		}
		return view.Sound(api.False, "NotAllServing", "%s", strings.Join(why, "; "))
	case !o.Quorum:
		// A member still reports Serving for a few seconds after its last freshness proof.
		return view.Sound(api.False, "NotAllServing", "%s", view.WhyNoQuorum(o))
	}
	return view.Sound(api.True, "AllServing", "every node is a voter and serves")
}

func upToDate(o view.Observation) view.Aspect {
	d := o.State
	behind := o.MembersWhere(func(s view.MemberState) bool {
		// A rollback changes the config too, and its reason must not be hidden meanwhile.
		return s.Report != nil && (o.OutdatedPod(s) || o.OutdatedSettings(s) ||
			d.RolledBack == "" && s.Host.Report.EffectiveState().Config.ResourceVersion < d.Config.ResourceVersion)
	})
	switch changes := view.MembershipChanges(o); {
	case d.Migration != nil && d.Migration.Eject:
		return view.Troubled(api.False, api.ReasonEjecting, problem.Ejecting.New("the cluster is being ejected to stock etcd %s", d.Migration.Etcd).Brief())
	case d.Migration != nil:
		return view.Troubled(api.False, api.ReasonAdopting, problem.Adopting.New("the adoption from stock etcd %s has not ended", d.Migration.Etcd).Brief())
	case o.Quorum && len(changes) > 0:
		return view.Sound(api.False, api.ReasonMembershipChanging, "%s", strings.Join(changes, "; "))
	case d.Vacancies() > 0:
		return view.Sound(api.False, api.ReasonMembershipChanging, "%s", view.VacancyProblem(o))
	case len(behind) > 0:
		return view.Sound(api.False, "RollingOut", "the config has yet to reach %s", strings.Join(view.NamesOf(behind), ", "))
	case d.RolledBack != "":
		return view.Troubled(api.False, api.ReasonRolledBack, problem.RolledBack.New("%s", d.RolledBack))
	case d.Rollout != nil || !o.NodesServing() || !o.Quorum:
		return view.Sound(api.Unknown, "NotAllServing", "not every node serves with the config yet")
	}
	return view.Sound(api.True, "AsConfigured", "every node runs what the config says")
}
