package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// MostAdvanced returns the usable log that would win a raft election, within the latest generation.
func MostAdvanced(positions []state.Position) (state.Position, bool) {
	usable := slices.DeleteFunc(slices.Clone(positions), func(p state.Position) bool { return p.Problem != "" })
	if len(usable) == 0 {
		return state.Position{}, false
	}
	return slices.MaxFunc(usable, func(a, b state.Position) int {
		return cmp.Or(cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.Term, b.Term), cmp.Compare(a.Index, b.Index))
	}), true
}

// formerVoters returns the possible voters of the cluster that is being replaced, and the size of their quorum.
func (o Observation) formerVoters() (names []string, quorum int) {
	// Without a quorum the member list may be out of date, unless it left the planner nothing to change.
	staying := o.count(func(s MemberState) bool { return !s.Learner && o.State.Wants(s.Name) })
	if o.Quorum || len(o.Members) > 0 && /* guard: stale-members */ (staying == len(o.Members) && staying == len(o.State.Config.Nodes)) {
		for _, s := range o.Voters() {
			names = append(names, s.Name)
		}
		return names, Majority(len(names))
	}
	// The voters are the config's nodes, unless a host was still to join or to leave.
	names = o.State.ExpectedHosts()
	inTransit := func(name string) bool {
		r := o.Host(name).Report
		return !o.State.Wants(name) || r != nil && (r.MemberID == 0 || r.Phase == state.NoData ||
			// A host that is still deciding may be a learner that has just been removed.
			r.Phase == state.Starting ||
			r.State.Cluster != o.State.Cluster || r.Member != nil && r.Member.Applied == 0)
	}
	if !o.State.Installed || o.State.Restore != nil || len(o.Members) > 0 || /* guard: changing-voters */ slices.ContainsFunc(names, inTransit) {
		// Any one host may then be the only voter.
		return names, 1
	}
	return names, Majority(len(names))
}

// PlanFence returns a Restore with the hosts that must stop first. It refuses if the old cluster could keep a quorum.
func (o Observation) PlanFence(lost []string) (restore state.Restore, err error) {
	if !o.State.Cluster.Known() {
		return restore, fail.Unsafe.Errorf("no host that answers has been in a cluster; to begin one from a snapshot, run restore on %s with its own bundle, before starting it", o.State.Config.Founder())
	}
	for _, name := range lost {
		if !slices.Contains(o.State.ExpectedHosts(), name) {
			return restore, fail.Invalid.Errorf("--lost: %q is no host of this cluster; name some of %s", name, strings.Join(o.State.ExpectedHosts(), ", "))
		}
	}
	voters, quorum := o.formerVoters()
	restore.Fence = slices.DeleteFunc(voters, func(name string) bool { return slices.Contains(lost, name) })
	restore.Need = max(len(restore.Fence)-quorum+1, 0)
	if silent := o.silentAmong(restore.Fence); len(silent) >= quorum {
		return restore, fail.Unsafe.Errorf("%s cannot be reached, and could go on as a second cluster; bring back the hosts that you can, or make sure that it stays off and pass --lost %s",
			strings.Join(silent, ", "), strings.Join(silent, ","))
	}
	return restore, nil
}

func (o Observation) silentAmong(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return o.ours(o.Host(name)) })
}

// PlanRecovery picks the log to recover from. It refuses while an option that loses less remains.
func (o Observation) PlanRecovery(lost []string, positions []state.Position) (state.Restore, error) {
	if o.Quorum {
		return state.Restore{}, fail.Unsafe.Errorf("the cluster has a quorum, and needs no recovery; replace a dead node with \"etcdpivot apply\"")
	}
	restore, err := o.PlanFence(lost)
	if err != nil {
		return restore, err
	}
	positions = slices.DeleteFunc(slices.Clone(positions), func(p state.Position) bool { return slices.Contains(lost, p.Host) })
	if positions, err = o.withoutWrongData(positions); err != nil {
		return restore, err
	}
	current := func(p state.Position) bool {
		// The others cannot reach a voter that has left the address in the membership.
		s, member := o.MemberOn(p.Host)
		return p.Problem == "" && p.Generation == o.State.Cluster.Generation && member && !s.Learner && s.Address == s.Host.Address
	}
	// Of equal logs the first is taken.
	slices.SortStableFunc(positions, func(a, b state.Position) int { return cmp.Compare(o.recoveryRank(a), o.recoveryRank(b)) })
	best, found := MostAdvanced(positions)
	// Never skip a log because of a problem that an operator can fix.
	blocked := slices.IndexFunc(positions, func(p state.Position) bool { return p.Obstacle != "" && (p.Index == 0 || p == best) })
	switch silent := o.silentAmong(restore.Fence); {
	case len(silent) > 0:
		return restore, fail.Unsafe.Errorf("%s cannot be reached, and may hold newer writes; bring back the hosts that you can, name new addresses with --moved, or pass --lost %s",
			strings.Join(silent, ", "), strings.Join(slices.Concat(lost, silent), ","))
	case blocked >= 0:
		return restore, fail.Unsafe.Errorf("%s may hold the newest writes, but %s; to do without them, add it to --lost", positions[blocked].Host, positions[blocked].Obstacle)
	case !found:
		return restore, fail.Unsafe.Errorf("no host that is left has sound data; use \"etcdpivot restore\"")
	case len(o.Members) > 0 && len(slices.DeleteFunc(positions, func(p state.Position) bool { return !current(p) })) >= Majority(len(o.Voters())):
		return restore, fail.Unsafe.Errorf("enough voters have their data to elect a leader, which loses nothing; \"etcdpivot doctor\" says what keeps them from it")
	}
	if risk := o.riskOfRelyingOn(o.Host(best.Host)); risk != nil {
		return restore, fail.Unsafe.Errorf("the new cluster must start from the newest log, but %w", risk)
	}
	restore.Host, restore.Address = best.Host, o.Host(best.Host).Address
	return restore, nil
}

// recoveryRank orders the hosts whose logs are equal. The lowest is the fittest to be the only voter.
func (o Observation) recoveryRank(p state.Position) int {
	switch {
	case o.riskOfRelyingOn(o.Host(p.Host)) != nil:
		return 3
	case p.Obstacle != "":
		return 2
	case !o.State.Wants(p.Host):
		// It is the standby, or it has been told that it may leave.
		return 1
	}
	return 0
}

// withoutWrongData rules out the log of a member that was outvoted. Of disputed members the operator must leave only one.
func (o Observation) withoutWrongData(positions []state.Position) ([]state.Position, error) {
	var disputed []string
	for _, found := range o.State.Differences {
		i := slices.IndexFunc(positions, func(p state.Position) bool { return p.Host == found.Host && p.Problem == "" })
		// The host's own record decides, because one that was out of reach during the replacement still has the damaged member.
		replaced := found.Replaced
		if r := o.Host(found.Host).Report; r != nil && r.MemberID != 0 {
			replaced = r.MemberID != found.Member
		}
		switch {
		case i < 0 || replaced:
		case /* guard: recover-sound */ found.Outvoted:
			positions[i].Problem = "its data differs from the majority's"
		case !found.Outvoted:
			disputed = append(disputed, found.Host)
		}
	}
	if len(disputed) > 1 {
		return nil, fail.Unsafe.Errorf("the data of %s differs; keep one of them, and stop the others and name them in --lost", strings.Join(disputed, ", "))
	}
	return positions, nil
}

// RestoreHost picks the node to restore a snapshot on. It takes the preferred one if possible, which avoids a network transfer.
func (o Observation) RestoreHost(preferred string, lost ...string) (Host, error) {
	candidates := slices.DeleteFunc(slices.Clone(o.Hosts), func(h Host) bool { return !o.ours(h) || !o.State.Wants(h.Name) || slices.Contains(lost, h.Name) })
	if len(candidates) == 0 {
		return Host{}, fail.Unsafe.Errorf("no node answers that is not lost; start etcdpivot on one")
	}
	rank := func(h Host) int {
		switch {
		case o.riskOfRelyingOn(h) != nil:
			return 3
		case h.Report.Phase == state.Blocked || o.tooOld(h) != nil:
			return 2
		case h.Name == preferred:
			return 0
		}
		return 1
	}
	best := slices.MinFunc(candidates, func(a, b Host) int { return cmp.Compare(rank(a), rank(b)) })
	if risk := o.riskOfRelyingOn(best); risk != nil {
		return Host{}, fail.Unsafe.Errorf("no other node can start the new cluster, and %w", risk)
	}
	return best, nil
}

// Revision returns the highest revision that any member reports.
func (o Observation) Revision() (newest int64) {
	for _, h := range o.Hosts {
		if o.ours(h) && h.Report.Member != nil {
			newest = max(newest, h.Report.Member.Store.Revision)
		}
	}
	return newest
}
