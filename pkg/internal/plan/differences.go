package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file acts on the leader's comparisons of the members' data.

// RecordDifferences writes what a comparison has found into the cluster state, which takes an outvoted member from its clients.
func RecordDifferences(o view.Observation) []Step {
	c, _ := view.LastComparison(o)
	majority, decided := c.Majority(o.Members)
	compared := o.MembersWhere(func(s view.MemberState) bool {
		_, tookPart := c.GroupOf(s.ID)
		return tookPart && !o.Outvoted(s)
	})
	d := o.State
	for _, s := range compared {
		own, _ := c.GroupOf(s.ID)
		opposed := slices.ContainsFunc(compared, func(other view.MemberState) bool { return !own.Has(other.ID) })
		switch confirmed := /* guard: compared-twice */ c.Confirmed; {
		case decided && !majority.Has(s.ID) && confirmed:
			found := differenceOf(o, s, c, true)
			d.Differences = append(d.Differences.Without(func(old state.Difference) bool { return old.Member == s.ID }), found)
			return []Step{UpdateState{fmt.Sprintf("the data of %s differs from the majority's %s", s.Name, found.Where()), d}}
		case !decided && opposed && confirmed && !o.Disputed(s):
			d.Differences = append(slices.Clip(d.Differences), differenceOf(o, s, c, false))
		}
	}
	if len(d.Differences) > len(o.State.Differences) {
		return []Step{UpdateState{fmt.Sprintf("the members' data differs with no majority %s", d.Differences[len(d.Differences)-1].Where()), d}}
	}
	d.Differences = d.Differences.Without(func(found state.Difference) bool {
		_, member := o.MemberByID(found.Member)
		own, _ := c.GroupOf(found.Member)
		return !found.Outvoted && (!member || majority.Has(found.Member) || !c.Differs() && d.Differences.SettledBy(own))
	})
	if len(d.Differences) < len(o.State.Differences) {
		return []Step{UpdateState{"the data of a disputed member is no longer in doubt", d}}
	}
	return nil
}

func differenceOf(o view.Observation, s view.MemberState, c state.Comparison, outvoted bool) state.Difference {
	found := state.Difference{
		Host: s.Name, Member: s.ID, Outvoted: outvoted, Found: o.Now().UTC(), Serial: o.NextVersion(o.State).Version, Revision: c.Revision, Keys: c.Keys,
	}
	if own, _ := c.GroupOf(s.ID); outvoted {
		// A member that has restarted has forgotten its clients, but its own host's are the likeliest.
		found.Clients = append(slices.DeleteFunc(slices.Clone(own.Clients), func(a netip.Addr) bool { return a == s.Address }), s.Address)
	}
	return found
}

// replaceOutvoted removes a member whose data is wrong. Its host then sets that data aside, and joins again like any empty one.
func replaceOutvoted(o view.Observation) []Step {
	var steps []Step
	for _, s := range o.MembersWhere(o.Outvoted) {
		// A leader would spread its data through the snapshots that it sends.
		if to, found := Successor(o, s.ID); s.ID == o.Leader && found {
			steps = append(steps, MoveLeader{to})
		} else {
			steps = append(steps, Remove{targetOf(s), "whose data differs from the majority's"})
		}
	}
	for i, found := range o.State.Differences {
		if !found.Outvoted || awaitsReplacement(o, found) || view.ArchiveMayHold(o, found) {
			continue
		}
		d := o.State
		if d.Enrolment(found.Host).Gone {
			d.Differences = d.Differences.Without(func(other state.Difference) bool { return other.Member == found.Member })
			return append(steps, UpdateState{found.Host + " has left, and its damaged data with it", d})
		} else if !found.Replaced {
			d.Differences = slices.Clone(d.Differences)
			d.Differences[i].Replaced = true
			return append(steps, UpdateState{"the damaged member on " + found.Host + " has been replaced", d})
		}
	}
	return steps
}

// awaitsReplacement reports whether the damaged member is still there, or its host has yet to run a new one in its place.
func awaitsReplacement(o view.Observation, found state.Difference) bool {
	s, member := o.MemberOn(found.Host)
	back := member && s.Healthy && (s.Serving() || !o.State.Wants(s.Name))
	return !found.Replaced && (s.ID == found.Member || o.State.Keeps(found.Host) && !back && !o.Outvoted(s))
}

// RiskOfReplacing is the check of an outvoted member's removal. Fault tolerance may drop, as when an operator removes it.
func RiskOfReplacing(o view.Observation, s view.MemberState) error {

	kept := o.State.Keeps(s.Name)
	for _, earlier := range o.State.Differences {
		switch _, member := o.MemberByID(earlier.Member); {
		case !earlier.Outvoted || member:
		case /* guard: damaged-twice */ earlier.Host == s.Name && kept:
			return problem.DamagedTwice.On(s.Name, "%s has been damaged twice, so suspect its disk or memory", s.Name).With(s.ID.String())
		// A member that is down does not wait: it has no vote to keep, and etcd would let no new member join beside it.
		case awaitsReplacement(o, earlier) && s.Healthy:
			return fmt.Errorf("%s is replaced after %s", s.Name, earlier.Host)
		}
	}
	switch {
	case /* guard: replace-in-rollout */ rollingOut(o):
		return problem.DamagedInUpgrade.On(s.Name, "%s is not replaced while the nodes run different releases or pods, because either may be at fault",
			s.Name).With(s.ID.String())
	case s.ID == o.Leader:
		return fmt.Errorf("%s still leads", s.Name)
	case s.MayHaveClients():
		return fmt.Errorf("%s may still have clients", s.Name)
	case kept && s.Report != nil && s.Report.Store.DiskFree < DefragSpaceNeeded(o.DataSize()):
		return problem.NoRoomForCopy.On(s.Name, "%s needs %s free for a new member beside the damaged data",
			s.Name, DefragSpaceNeeded(o.DataSize())).Hinting(s.Host.Report.SetAside.Hint())
	}
	return riskOfRemovingByHand(o, s)
}

// rollingOut also covers an upgrade under systemd, which shows only in the hosts' versions.
func rollingOut(o view.Observation) bool {
	leader, _ := o.MemberByID(o.Leader)
	return o.State.Rollout != nil || o.Count(func(s view.MemberState) bool {
		return s.Report != nil && leader.Report != nil && !o.Outvoted(s) && (s.Host.Report.Pod.Switching || s.Host.Report.Version != leader.Host.Report.Version)
	}) > 0
}

// riskOfLiftingCorrupt requires that a majority has agreed since the alarm was raised, and that no other member serves.
func riskOfLiftingCorrupt(o view.Observation) error {
	c, _ := view.LastComparison(o)
	majority, decided := c.Majority(o.Members)
	if risk := view.RiskInDispute(o); risk != nil {
		return risk
	}
	if !decided || !c.UnderAlarm {
		return errors.New("CORRUPT is lifted once a majority of the voters have compared their data, and agree")
	}
	if s, found := o.FindMember(func(s view.MemberState) bool {
		return !majority.Has(s.ID) && (s.MayHaveClients() || s.ID == o.Leader)
	}); found {
		return fmt.Errorf("CORRUPT is lifted once %s agrees with the majority, or is out of service", s.Name)
	}
	return nil
}
