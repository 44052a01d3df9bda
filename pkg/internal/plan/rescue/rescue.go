// Package rescue plans a restore or a recovery: which hosts must stop, and where the new cluster starts.
package rescue

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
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
func formerVoters(o view.Observation) (names []string, need int) {
	// Without a quorum the member list may be out of date, unless it left the planner nothing to change.
	staying := o.Count(func(s view.MemberState) bool { return !s.Learner && o.State.Wants(s.Name) })
	if o.Quorum || len(o.Members) > 0 && /* guard: stale-members */ (staying == len(o.Members) && staying == len(o.State.Config.Nodes)) {
		for _, s := range o.Voters() {
			names = append(names, s.Name)
		}
		return names, quorum.Majority(len(names))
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
	return names, quorum.Majority(len(names))
}

// PlanFence returns a Restore with the hosts that must stop first. It refuses if the old cluster could keep a quorum.
func PlanFence(o view.Observation, lost []string) (restore state.Restore, err error) {
	if !o.State.Cluster.Known() {
		return restore, problem.NeverFounded.On(o.State.Config.Founder(), "no host that answers has been in a cluster")
	}
	for _, name := range lost {
		if !slices.Contains(o.State.ExpectedHosts(), name) {
			return restore, problem.UnknownLost.New("%q is no host of this cluster", name).With(strings.Join(o.State.ExpectedHosts(), ", "))
		}
	}
	voters, need := formerVoters(o)
	restore.Fence = slices.DeleteFunc(voters, func(name string) bool { return slices.Contains(lost, name) })
	restore.Need = max(len(restore.Fence)-need+1, 0)
	if silent := silentAmong(o, restore.Fence); len(silent) >= need {
		return restore, problem.MayGoOnAlone.New("%s cannot be reached, and could go on as a second cluster",
			strings.Join(silent, ", ")).With(strings.Join(silent, ","))
	}
	return restore, nil
}

func silentAmong(o view.Observation, names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return o.Ours(o.Host(name)) })
}

// PlanRecovery picks the log to recover from. It refuses while an option that loses less remains.
func PlanRecovery(o view.Observation, lost []string, positions []state.Position) (state.Restore, error) {
	if o.Quorum {
		return state.Restore{}, problem.HasQuorum.New("the cluster has a quorum, and needs no recovery")
	}
	restore, err := PlanFence(o, lost)
	if err != nil {
		return restore, err
	}
	positions = slices.DeleteFunc(slices.Clone(positions), func(p state.Position) bool { return slices.Contains(lost, p.Host) })
	if positions, err = withoutWrongData(o, positions); err != nil {
		return restore, err
	}
	current := func(p state.Position) bool {
		// The others cannot reach a voter that has left the address in the membership.
		s, member := o.MemberOn(p.Host)
		return p.Problem == "" && p.Generation == o.State.Cluster.Generation && member && !s.Learner && s.Address == s.Host.Address
	}
	// Of equal logs the first is taken.
	slices.SortStableFunc(positions, func(a, b state.Position) int { return cmp.Compare(recoveryRank(o, a), recoveryRank(o, b)) })
	best, found := MostAdvanced(positions)
	// Never skip a log because of a problem that an operator can fix.
	blocked := slices.IndexFunc(positions, func(p state.Position) bool { return p.Obstacle != "" && (p.Index == 0 || p == best) })
	switch silent := silentAmong(o, restore.Fence); {
	case len(silent) > 0:
		return restore, problem.MayBeNewer.New("%s cannot be reached, and may hold newer writes",
			strings.Join(silent, ", ")).With(strings.Join(slices.Concat(lost, silent), ","))
	case blocked >= 0:
		return restore, problem.LogUnreadable.New("%s may hold the newest writes, but %s", positions[blocked].Host, positions[blocked].Obstacle)
	case !found:
		return restore, problem.NoSoundData.New("no host that is left has sound data")
	case len(o.Members) > 0 && len(slices.DeleteFunc(positions, func(p state.Position) bool { return !current(p) })) >= quorum.Majority(len(o.Voters())):
		return restore, problem.CouldElect.New("enough voters have their data to elect a leader, which loses nothing")
	}
	if risk := riskOfRelyingOn(o, o.Host(best.Host)); risk != nil {
		return restore, fail.Unsafe.Errorf("the new cluster must start from the newest log, but %w", risk)
	}
	restore.Host, restore.Address = best.Host, o.Host(best.Host).Address
	return restore, nil
}

// recoveryRank orders the hosts whose logs are equal. The lowest is the fittest to be the only voter.
func recoveryRank(o view.Observation, p state.Position) int {
	switch {
	case riskOfRelyingOn(o, o.Host(p.Host)) != nil:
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
func withoutWrongData(o view.Observation, positions []state.Position) ([]state.Position, error) {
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
		return nil, problem.ChooseOneLog.New("the data of %s differs", strings.Join(disputed, ", "))
	}
	return positions, nil
}

// RestoreHost picks the node to restore a snapshot on. It takes the preferred one if possible, which avoids a network transfer.
func RestoreHost(o view.Observation, preferred string, lost ...string) (view.Host, error) {
	candidates := slices.DeleteFunc(slices.Clone(o.Hosts), func(h view.Host) bool { return !o.Ours(h) || !o.State.Wants(h.Name) || slices.Contains(lost, h.Name) })
	if len(candidates) == 0 {
		return view.Host{}, fail.Unsafe.Errorf("no node answers that is not lost; start etcdpivot on one")
	}
	rank := func(h view.Host) int {
		switch {
		case riskOfRelyingOn(o, h) != nil:
			return 3
		case h.Report.Phase == state.Blocked || o.TooOld(h) != nil:
			return 2
		case h.Name == preferred:
			return 0
		}
		return 1
	}
	best := slices.MinFunc(candidates, func(a, b view.Host) int { return cmp.Compare(rank(a), rank(b)) })
	if risk := riskOfRelyingOn(o, best); risk != nil {
		return view.Host{}, fail.Unsafe.Errorf("no other node can start the new cluster, and %w", risk)
	}
	return best, nil
}

// NewestRevision returns the highest revision that any member reports.
func NewestRevision(o view.Observation) (newest int64) {
	for _, h := range o.Hosts {
		if o.Ours(h) && h.Report.Member != nil {
			newest = max(newest, h.Report.Member.Store.Revision)
		}
	}
	return newest
}

// riskOfRelyingOn says why a host that answers must not become the only voter: it may go down at any moment.
func riskOfRelyingOn(o view.Observation, h view.Host) error {
	switch c := o.State.Cordon; {
	case h.Report == nil:
	case h.Report.Terminating:
		return problem.HostStopping.On(h.Name, "%s is shutting down", h.Name)
	case c == nil || c.Host != h.Name || view.CordonGivenBack(o, *c):
	// Only a leader ends a cordon that has expired. Without one, the clock of its host decides.
	case /* guard: rescue-cordon */ o.Quorum || /* guard: rescue-cordon */ !h.Report.Clock.After(c.Until):
		return problem.MayBeTurnedOff.On(h.Name, "%s is cordoned until %s, and may be switched off at any moment",
			h.Name, c.Until.Format(time.RFC3339))
	}
	return nil
}
