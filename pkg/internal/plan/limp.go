package plan

import (
	"slices"
)

func (s MemberState) limps() bool { return s.Report != nil && s.Report.Limp != "" }

// Relief returns the step that takes leadership off that host's member if it limps, and the observation that it is to be carried out with.
//
// It is no rule of Next, because under a slow leader the freshness proofs take longer than a report waits, and then no rule runs.
// A proof of the last few seconds will do here: a member that no longer leads refuses the step, and a transfer risks no quorum.
func (o Observation) Relief(host string) (_ Observation, step MoveLeader, due bool) {
	o.Hosts, o.memberStates = slices.Clone(o.Hosts), nil
	for i, h := range o.Hosts {
		if h.Report != nil && h.Report.Member != nil && h.Report.Member.Serving {
			report, member := *h.Report, *h.Report.Member
			member.Fresh, report.Member, o.Hosts[i].Report = true, &member, &report
		}
	}
	o = o.Merged()
	leader, _ := o.MemberByID(o.Leader)
	to, found := o.Successor(o.Leader)
	successor, _ := o.MemberByID(to.ID)
	step = MoveLeader{to}
	// The hand-over and a migration move leadership for reasons of their own.
	settled := o.State.Installed && o.State.Migration == nil && o.State.Wants(to.Host)
	return o, step, settled && leader.Name == host && leader.limps() && found && !successor.limps() && o.whyBlocked(step) == ""
}

// limpingMembers names each with the cause.
func (o Observation) limpingMembers() (problems []string) {
	for _, s := range o.membersWhere(MemberState.limps) {
		problems = append(problems, s.Name+": "+s.Report.Limp)
	}
	return problems
}
