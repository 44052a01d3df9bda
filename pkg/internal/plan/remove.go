package plan

import (
	"cmp"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// removeLeaving takes a live member out once nothing depends on it.
func removeLeaving(o view.Observation) []Step {
	s, ok := view.NextToRemove(o)
	if !ok {
		return awaitRelease(o)
	}
	switch {
	case !s.Healthy:
		return waitFor(o.Diagnose(s.Host))
	case /* guard: unlist-first */ view.MayBeListed(o, s):
		return waitf("the Endpoints may still list %s", s.Name)
	case s.Host.Report.Backup.Uncopied:
		return waitf("the other nodes are copying the snapshots of %s", s.Name)
	}
	return takeOutOfService(o, s, Remove{targetOf(s), "which has handed over"})
}

// takeOutOfService returns the next step of the only way out of service: move leadership, drain, and then the given step.
func takeOutOfService(o view.Observation, s view.MemberState, then Step) []Step {
	switch {
	case /* guard: leader-moves */ s.ID == o.Leader:
		// Move leadership before the clients, because watches that reopen during an election would fail.
		if to, ok := Successor(o, s.ID); ok {
			return []Step{MoveLeader{to}}
		}
		return waitf("no node is fresh enough to lead")
	case /* guard: drain-planned */ s.Report.DrainedFor < drainMargin:
		return []Step{Drain{targetOf(s)}}
	}
	return []Step{then}
}

// awaitRelease reports a Wait if progress depends on the user releasing the bootstrap member.
func awaitRelease(o view.Observation) []Step {
	switch boot, member := o.MemberOn(api.BootstrapName); {
	case !member || !o.State.AwaitsRelease():
	case o.FullyServing():
		return waitFor(problem.HandOverHeld.New("the nodes serve, and bootstrap.removal is Manual"))
	case boot.Host.Stalled >= view.DeadAfter && len(joiners(o)) > 0:
		return waitFor(problem.HandOverHeld.On(boot.Name, "%s is down, and with bootstrap.removal Manual the install waits for its return", boot.Name))
	}
	return nil
}

// RiskOfErasing says why a host that has left must keep its copy of the data, or returns nil.
func RiskOfErasing(o view.Observation, host string, member api.ID) error {
	_, listed := o.MemberByID(member)
	_, runs := o.MemberOn(host)
	switch {
	case /* guard: erase-quorum */ !o.Quorum || /* guard: erase-quorum */ !view.Votes(o).Holds():
		return fail.NotYet.Errorf("no healthy majority of the voters answers")
	case listed || runs || o.State.Keeps(host):
		return fail.Unsafe.Errorf("%s has not left the cluster", host)
	case !o.State.Installed:
		return fail.NotYet.Errorf("the install is not complete")
	case o.InDispute() || o.Alarmed(state.Corrupt):
		return fail.Unsafe.Errorf("the members' data differs")
	}
	return nil
}

// Successor picks the next leader after the given member. It prefers a node that stays, then one that is not slow, and then
// the one connected longest, because etcd lets a leader remove a member only after being connected for 5 s.
func Successor(o view.Observation, after api.ID) (Target, bool) {
	candidates := o.MembersWhere(func(s view.MemberState) bool {
		return s.ID != after && !o.Cordoned(s) && !o.Outvoted(s) && o.TooOld(s.Host) == nil && /* guard: successor-serves */ s.Healthy && /* guard: successor-serves */ s.Serving()
	})
	if len(candidates) == 0 {
		return Target{}, false
	}
	slices.SortStableFunc(candidates, func(a, b view.MemberState) int { return cmp.Compare(b.Report.Uptime, a.Report.Uptime) })
	candidates = slices.Concat(slices.DeleteFunc(slices.Clone(candidates), view.MemberState.Slow), candidates)
	staying := slices.IndexFunc(candidates, func(s view.MemberState) bool { return o.State.Wants(s.Name) && !s.Terminating() })
	return targetOf(candidates[max(staying, 0)]), true
}
