package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file acts on the leader's comparisons of the members' data.

const seeCorruptData = `see "Corrupt data" in docs/operate/recovery.md`

// outvoted reports whether the member is known to differ from a majority. It still votes, because its raft log is sound.
func (o Observation) outvoted(s MemberState) bool { return o.State.Differences.Outvoted(s.ID) }

func (o Observation) disputed(s MemberState) bool { return o.State.Differences.Disputed(s.ID) }

func (s MemberState) mayHaveClients() bool {
	return s.Serving() || s.Report != nil && s.Report.Draining
}

// inDispute reports whether members differ with no majority for either.
func (o Observation) inDispute() bool { return o.count(o.disputed) > 1 }

// comparison returns the leader's last one. One from an earlier term may be older than what another leader has recorded.
func (o Observation) comparison() (state.Comparison, bool) {
	if c := o.leaderState().Comparison; c != nil && c.Term == o.Term {
		return *c, true
	}
	return state.Comparison{}, false
}

// recordDifferences writes what a comparison has found into the cluster state, which takes an outvoted member from its clients.
func recordDifferences(o Observation) []Step {
	c, _ := o.comparison()
	majority, decided := c.Majority(o.Members)
	compared := o.membersWhere(func(s MemberState) bool {
		_, tookPart := c.GroupOf(s.ID)
		return tookPart && !o.outvoted(s)
	})
	d := o.State
	for _, s := range compared {
		own, _ := c.GroupOf(s.ID)
		opposed := slices.ContainsFunc(compared, func(other MemberState) bool { return !own.Has(other.ID) })
		switch confirmed := /* guard: compared-twice */ c.Confirmed; {
		case decided && !majority.Has(s.ID) && confirmed:
			found := o.differenceOf(s, c, true)
			d.Differences = append(d.Differences.Without(func(old state.Difference) bool { return old.Member == s.ID }), found)
			return []Step{UpdateState{fmt.Sprintf("the data of %s differs from the majority's %s", s.Name, found.Where()), d}}
		case !decided && opposed && confirmed && !o.disputed(s):
			d.Differences = append(slices.Clip(d.Differences), o.differenceOf(s, c, false))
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

func (o Observation) differenceOf(s MemberState, c state.Comparison, outvoted bool) state.Difference {
	found := state.Difference{
		Host: s.Name, Member: s.ID, Outvoted: outvoted, Found: o.now().UTC(), Serial: o.NextVersion(o.State).Version, Revision: c.Revision, Keys: c.Keys,
	}
	if own, _ := c.GroupOf(s.ID); outvoted {
		// A member that has restarted has forgotten its clients, but its own host's are the likeliest.
		found.Clients = append(slices.DeleteFunc(slices.Clone(own.Clients), func(a netip.Addr) bool { return a == s.Address }), s.Address)
	}
	return found
}

// replaceOutvoted removes a member whose data is wrong. Its host then sets that data aside, and joins again like any empty one.
func replaceOutvoted(o Observation) []Step {
	var steps []Step
	for _, s := range o.membersWhere(o.outvoted) {
		// A leader would spread its data through the snapshots that it sends.
		if to, found := o.Successor(s.ID); s.ID == o.Leader && found {
			steps = append(steps, MoveLeader{to})
		} else {
			steps = append(steps, Remove{s.target(), "whose data differs from the majority's"})
		}
	}
	for i, found := range o.State.Differences {
		if !found.Outvoted || o.awaitsReplacement(found) || o.archiveMayHold(found) {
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
func (o Observation) awaitsReplacement(found state.Difference) bool {
	s, member := o.MemberOn(found.Host)
	back := member && s.Healthy && (s.Serving() || !o.State.Wants(s.Name))
	return !found.Replaced && (s.ID == found.Member || o.State.Keeps(found.Host) && !back && !o.outvoted(s))
}

// archiveMayHold reports whether the archive has had no new snapshot to start from since that member could last write to it.
func (o Observation) archiveMayHold(found state.Difference) bool {
	return found.Outvoted && !found.Replaced && o.State.Config.Backup.Continuous.Enabled &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.ours(h) && h.Report.Backup.Served >= found.Serial })
}

// riskOfReplacing is the check of an outvoted member's removal. Fault tolerance may drop, as when an operator removes it.
func (o Observation) riskOfReplacing(s MemberState) error {
	byHand := fmt.Sprintf(`run "etcdctl member remove %s"`, s.ID)
	kept := o.State.Keeps(s.Name)
	for _, earlier := range o.State.Differences {
		switch _, member := o.MemberByID(earlier.Member); {
		case !earlier.Outvoted || member:
		case /* guard: damaged-twice */ earlier.Host == s.Name && kept:
			return fmt.Errorf("%s has been damaged twice, so suspect its disk or memory; replace the machine, or to give it another member, %s", s.Name, byHand)
		// A member that is down does not wait: it has no vote to keep, and etcd would let no new member join beside it.
		case o.awaitsReplacement(earlier) && s.Healthy:
			return fmt.Errorf("%s is replaced after %s", s.Name, earlier.Host)
		}
	}
	switch {
	case /* guard: replace-in-rollout */ o.rollingOut():
		return fmt.Errorf("%s is not replaced while the nodes run different releases or pods, because either may be at fault; finish or undo the upgrade, or %s", s.Name, byHand)
	case s.ID == o.Leader:
		return fmt.Errorf("%s still leads", s.Name)
	case s.mayHaveClients():
		return fmt.Errorf("%s may still have clients", s.Name)
	case kept && s.Report != nil && s.Report.Store.DiskFree < DefragSpaceNeeded(o.dataSize()):
		return fmt.Errorf("%s needs %s free for a new member beside the damaged data; %s",
			s.Name, DefragSpaceNeeded(o.dataSize()), s.Host.Report.SetAside.Cure("make room there"))
	}
	return o.riskOfRemovingByHand(s)
}

// rollingOut also covers an upgrade under systemd, which shows only in the hosts' versions.
func (o Observation) rollingOut() bool {
	leader, _ := o.MemberByID(o.Leader)
	return o.State.Rollout != nil || o.count(func(s MemberState) bool {
		return s.Report != nil && leader.Report != nil && !o.outvoted(s) && (s.Host.Report.Pod.Switching || s.Host.Report.Version != leader.Host.Report.Version)
	}) > 0
}

// riskInDispute stops whatever would copy, remove or restart one of the versions while nobody knows which is right.
func (o Observation) riskInDispute() error {
	if /* guard: dispute */ !o.inDispute() {
		return nil
	}
	disputed := o.membersWhere(o.disputed)
	found, _ := o.State.Differences.Of(disputed[0].ID)
	var cure string
	if away := o.membersWhere(func(s MemberState) bool { return !s.Learner && !s.Healthy }); len(away) > 0 {
		cure = "bring " + strings.Join(namesOf(away), ", ") + " back, or "
	}
	return fmt.Errorf("the data of %s differs %s, and no majority says whose is right; %sdecide which member to keep, and %s",
		strings.Join(namesOf(disputed), ", "), found.Where(), cure, seeCorruptData)
}

// riskOfLiftingCorrupt requires that a majority has agreed since the alarm was raised, and that no other member serves.
func (o Observation) riskOfLiftingCorrupt() error {
	c, _ := o.comparison()
	majority, decided := c.Majority(o.Members)
	if risk := o.riskInDispute(); risk != nil {
		return risk
	}
	if !decided || !c.UnderAlarm {
		return errors.New("CORRUPT is lifted once a majority of the voters have compared their data, and agree")
	}
	if s, found := o.findMember(func(s MemberState) bool {
		return !majority.Has(s.ID) && (s.mayHaveClients() || s.ID == o.Leader)
	}); found {
		return fmt.Errorf("CORRUPT is lifted once %s agrees with the majority, or is out of service", s.Name)
	}
	return nil
}

// differenceCondition is Degraded while a member's data differs.
func (o Observation) differenceCondition() (api.Condition, bool) {
	c := api.Condition{Type: api.ConditionDegraded, Status: api.True, Reason: api.ReasonDataDisputed}
	if risk := o.riskInDispute(); risk != nil {
		c.Message = risk.Error()
		return c, true
	}
	var problems []string
	for _, s := range o.membersWhere(o.outvoted) {
		found, _ := o.State.Differences.Of(s.ID)
		next := "it is being replaced"
		if risk := o.riskOfReplacing(s); risk != nil {
			next = risk.Error()
		}
		problems = append(problems, fmt.Sprintf("the data of %s differs from the majority's %s; %s", s.Name, found.Where(), next))
	}
	// The leader cannot record a difference while the level cannot rise, or while too few agents answer.
	if last, _ := o.comparison(); len(problems) == 0 && last.Confirmed && len(recordDifferences(o)) > 0 {
		problems = append(problems, "the members' data differs "+state.Difference{Revision: last.Revision, Keys: last.Keys}.Where())
	}
	c.Reason, c.Message = api.ReasonDataDiffers, strings.Join(problems, "; ")
	return c, len(problems) > 0
}

func (o Observation) differenceStatuses() (statuses []api.DifferenceStatus) {
	for _, found := range o.State.Differences {
		status := api.DifferenceStatus{Host: found.Host, Member: found.Member, State: api.DifferenceDisputed, Found: found.Found, Revision: found.Revision, Keys: found.Keys}
		if found.Replaced {
			status.State = api.DifferenceReplaced
		} else if found.Outvoted {
			status.State = api.DifferenceOutvoted
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// comparisonStatus describes the newest comparison that any member has made.
func (o Observation) comparisonStatus() (newest *api.ComparisonStatus) {
	for _, s := range o.membersWhere(func(s MemberState) bool { return s.Report != nil && s.Report.Comparison != nil }) {
		c := s.Report.Comparison
		if age := c.Age.Round(time.Second).Seconds(); newest == nil || age < newest.AgeSeconds {
			newest = &api.ComparisonStatus{AgeSeconds: age, Revision: c.Revision, Agree: !c.Differs()}
			newest.Members = namesOf(o.membersWhere(func(m MemberState) bool {
				_, tookPart := c.GroupOf(m.ID)
				return tookPart
			}))
		}
	}
	return newest
}
