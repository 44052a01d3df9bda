package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// MostAdvanced ranks logs as an election does.
func MostAdvanced(positions []state.Position) (state.Position, bool) {
	usable := slices.DeleteFunc(slices.Clone(positions), func(p state.Position) bool { return p.Problem != "" })
	if len(usable) == 0 {
		return state.Position{}, false
	}
	return slices.MaxFunc(usable, func(a, b state.Position) int {
		return cmp.Or(cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.Term, b.Term), cmp.Compare(a.Index, b.Index))
	}), true
}

// formerVoters names who may vote in the cluster that is to be replaced, and how many of them make a quorum.
func (o Observation) formerVoters() (names []string, quorum int) {
	for _, s := range o.Voters() {
		names = append(names, s.Name)
	}
	switch {
	case len(names) > 0:
	case o.State.Installed && o.State.Restore == nil:
		for _, n := range o.State.Config.Nodes {
			names = append(names, n.Name)
		}
	default:
		// A cluster that was growing may have had any one host as its only voter.
		return o.State.Expected(), 1
	}
	return names, Majority(len(names))
}

// PlanFence returns the part of a Seed that says who must stop, or refuses if the old cluster could live on.
func (o Observation) PlanFence(lost []string) (seed state.Restore, err error) {
	if !o.State.Cluster.Known() {
		return seed, fail.Unsafe.Errorf("no host that answers has been in a cluster; to begin one from a snapshot, run restore on %s with its own bundle, before starting it", o.State.Config.Founder())
	}
	for _, name := range lost {
		if !slices.Contains(o.State.Expected(), name) {
			return seed, fail.Invalid.Errorf("--lost: %q is no host of this cluster; name some of %s", name, strings.Join(o.State.Expected(), ", "))
		}
	}
	voters, quorum := o.formerVoters()
	seed.Fence = slices.DeleteFunc(voters, func(name string) bool { return slices.Contains(lost, name) })
	seed.Need = max(len(seed.Fence)-quorum+1, 0)
	if silent := o.silentAmong(seed.Fence); len(silent) >= quorum {
		return seed, fail.Unsafe.Errorf("%s cannot be reached, and could go on as a second cluster; bring back what can be, or make sure that it stays off and pass --lost %s",
			strings.Join(silent, ", "), strings.Join(silent, ","))
	}
	return seed, nil
}

func (o Observation) silentAmong(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return o.ours(o.Host(name)) })
}

// PlanRecovery picks the log to go on from, or refuses while anything better can be done.
func (o Observation) PlanRecovery(lost []string, positions []state.Position) (state.Restore, error) {
	if o.Quorum {
		return state.Restore{}, fail.Unsafe.Errorf("the cluster has a quorum, and needs no recovery; replace a dead node with \"etcdpivot apply\"")
	}
	seed, err := o.PlanFence(lost)
	if err != nil {
		return seed, err
	}
	positions = slices.DeleteFunc(slices.Clone(positions), func(p state.Position) bool { return slices.Contains(lost, p.Host) })
	current := func(p state.Position) bool {
		// The others cannot reach a voter that has left the address in the membership.
		s, _ := o.MemberOn(p.Host)
		return p.Problem == "" && p.Generation == o.State.Cluster.Generation && slices.Contains(seed.Fence, p.Host) && s.Address == s.Host.Address
	}
	_, quorum := o.formerVoters()
	best, found := MostAdvanced(positions)
	// A log is never passed over for a reason that can be mended.
	blocked := slices.IndexFunc(positions, func(p state.Position) bool { return p.Obstacle != "" && (p.Index == 0 || p == best) })
	switch silent := o.silentAmong(seed.Fence); {
	case len(silent) > 0:
		return seed, fail.Unsafe.Errorf("%s cannot be reached, and may hold newer writes; bring back what can be, name new addresses with --moved, or pass --lost %s",
			strings.Join(silent, ", "), strings.Join(slices.Concat(lost, silent), ","))
	case blocked >= 0:
		return seed, fail.Unsafe.Errorf("%s may hold the newest writes, but %s; to do without them, add it to --lost", positions[blocked].Host, positions[blocked].Obstacle)
	case !found:
		return seed, fail.Unsafe.Errorf("no host that is left has sound data; use \"etcdpivot restore\"")
	case len(o.Members) > 0 && len(slices.DeleteFunc(positions, func(p state.Position) bool { return !current(p) })) >= quorum:
		return seed, fail.Unsafe.Errorf("enough voters have their data to elect a leader, which loses nothing; \"etcdpivot doctor\" says what keeps them from it")
	}
	seed.Host, seed.Address = best.Host, o.Host(best.Host).Address
	return seed, nil
}

// RestoreHost picks the node that a snapshot is restored on: the given one if it can, which spares the network.
func (o Observation) RestoreHost(preferred string) (Host, error) {
	fit := slices.DeleteFunc(slices.Clone(o.Hosts), func(h Host) bool { return !o.ours(h) || !o.State.Wants(h.Name) })
	if len(fit) == 0 {
		return Host{}, fail.Unsafe.Errorf("no node answers; start etcdpivot on one")
	}
	rank := func(h Host) int {
		switch {
		case h.Report.Phase == state.Blocked || o.tooOld(h) != nil:
			return 2
		case h.Name == preferred:
			return 0
		}
		return 1
	}
	return slices.MinFunc(fit, func(a, b Host) int { return cmp.Compare(rank(a), rank(b)) }), nil
}

// Revision is the newest that any member has shown.
func (o Observation) Revision() (newest int64) {
	for _, h := range o.Hosts {
		if o.ours(h) && h.Report.Member != nil {
			newest = max(newest, h.Report.Member.Store.Revision)
		}
	}
	return newest
}
