package plan

import "github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"

// Relief returns the step that takes leadership off that host's member if it is slow, and the observation that it is to be carried out with.
//
// It is no rule of Next, because under a slow leader the freshness proofs take longer than a report waits, and then no rule runs.
// A proof of the last few seconds will do here: a member that no longer leads refuses the step, and a transfer risks no quorum.
func Relief(o view.Observation, host string) (_ view.Observation, step MoveLeader, due bool) {
	o = o.Clone()
	for i, h := range o.Hosts {
		if h.Report != nil && h.Report.Member != nil && h.Report.Member.Serving {
			report, member := *h.Report, *h.Report.Member
			member.Fresh, report.Member, o.Hosts[i].Report = true, &member, &report
		}
	}
	o = o.Merged()
	leader, _ := o.MemberByID(o.Leader)
	to, found := Successor(o, o.Leader)
	successor, _ := o.MemberByID(to.ID)
	step = MoveLeader{to}
	// The hand-over and a migration move leadership for reasons of their own.
	settled := o.State.Installed && o.State.Migration == nil && o.State.Wants(to.Host)
	return o, step, settled && leader.Name == host && leader.Slow() && found && !successor.Slow() && whyBlocked(o, step) == nil
}
