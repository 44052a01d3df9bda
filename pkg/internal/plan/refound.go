package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
)

// Seed says where a restored cluster begins. It is in Desired from the fence until that cluster runs.
type Seed struct {
	Host    string     `json:"host"`
	Address netip.Addr `json:"address"`
	Token   string     `json:"token"`
	// Digest names the snapshot that is staged on the host. Without one the seed is the host's own data.
	Digest string `json:"digest,omitempty"`
	// Revision is the least that the new cluster starts at.
	Revision int64 `json:"revision"`
	// The seed starts only once Need of these hosts have stopped their old members.
	Fence []string `json:"fence"`
	Need  int      `json:"need"`
}

// Fenced reports whether the hosts that have stopped leave the old cluster no quorum.
func (s *Seed) Fenced(stopped []string) bool {
	running := slices.DeleteFunc(slices.Clone(s.Fence), func(name string) bool { return slices.Contains(stopped, name) })
	return len(s.Fence)-len(running) >= s.Need
}

// Position is how far a host's log goes.
type Position struct {
	Host       string `json:"host"`
	Generation int    `json:"generation"`
	Term       uint64 `json:"term"`
	Index      uint64 `json:"index"`
	// Committed may lag: entries after it can have been acknowledged.
	Committed uint64 `json:"committed"`
	// Problem says why the host has no log to go on from.
	Problem string `json:"problem,omitempty"`
	// Obstacle is something that a person can clear, such as a full disk. Index is 0 if it hides the log.
	Obstacle string `json:"obstacle,omitempty"`
}

// MostAdvanced ranks logs as an election does.
func MostAdvanced(positions []Position) (Position, bool) {
	usable := slices.DeleteFunc(slices.Clone(positions), func(p Position) bool { return p.Problem != "" })
	if len(usable) == 0 {
		return Position{}, false
	}
	return slices.MaxFunc(usable, func(a, b Position) int {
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
	case o.Desired.Installed && o.Desired.Seed == nil:
		for _, n := range o.Desired.Config.Nodes {
			names = append(names, n.Name)
		}
	default:
		// A cluster that was growing may have had any one host as its only voter.
		return o.Desired.Expected(), 1
	}
	return names, Majority(len(names))
}

// PlanFence returns the part of a Seed that says who must stop, or refuses if the old cluster could live on.
func (o Observation) PlanFence(lost []string) (seed Seed, err error) {
	if !o.Desired.Cluster.Known() {
		return seed, fail.Unsafe.Errorf("no host that answers has been in a cluster; to begin one from a snapshot, run restore on %s with its own bundle, before starting it", o.Desired.Config.Founder())
	}
	for _, name := range lost {
		if !slices.Contains(o.Desired.Expected(), name) {
			return seed, fail.Invalid.Errorf("--lost: %q is no host of this cluster; name some of %s", name, strings.Join(o.Desired.Expected(), ", "))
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
func (o Observation) PlanRecovery(lost []string, positions []Position) (Seed, error) {
	if o.Quorum {
		return Seed{}, fail.Unsafe.Errorf("the cluster has a quorum, and needs no recovery; replace a dead node with \"etcdpivot apply\"")
	}
	seed, err := o.PlanFence(lost)
	if err != nil {
		return seed, err
	}
	positions = slices.DeleteFunc(slices.Clone(positions), func(p Position) bool { return slices.Contains(lost, p.Host) })
	current := func(p Position) bool {
		// The others cannot reach a voter that has left the address in the membership.
		s, _ := o.SeatOf(p.Host)
		return p.Problem == "" && p.Generation == o.Desired.Cluster.Generation && slices.Contains(seed.Fence, p.Host) && s.Address == s.Host.Address
	}
	_, quorum := o.formerVoters()
	best, found := MostAdvanced(positions)
	// A log is never passed over for a reason that can be mended.
	blocked := slices.IndexFunc(positions, func(p Position) bool { return p.Obstacle != "" && (p.Index == 0 || p == best) })
	switch silent := o.silentAmong(seed.Fence); {
	case len(silent) > 0:
		return seed, fail.Unsafe.Errorf("%s cannot be reached, and may hold newer writes; bring back what can be, name new addresses with --moved, or pass --lost %s",
			strings.Join(silent, ", "), strings.Join(slices.Concat(lost, silent), ","))
	case blocked >= 0:
		return seed, fail.Unsafe.Errorf("%s may hold the newest writes, but %s; to do without them, add it to --lost", positions[blocked].Host, positions[blocked].Obstacle)
	case !found:
		return seed, fail.Unsafe.Errorf("no host that is left has sound data; use \"etcdpivot restore\"")
	case len(o.Members) > 0 && len(slices.DeleteFunc(positions, func(p Position) bool { return !current(p) })) >= quorum:
		return seed, fail.Unsafe.Errorf("enough voters have their data to elect a leader, which loses nothing; \"etcdpivot doctor\" says what keeps them from it")
	}
	seed.Host, seed.Address = best.Host, o.Host(best.Host).Address
	return seed, nil
}

// SeedHost picks the node that a snapshot is restored on: the given one if it can, which spares the network.
func (o Observation) SeedHost(preferred string) (Host, error) {
	fit := slices.DeleteFunc(slices.Clone(o.Hosts), func(h Host) bool { return !o.ours(h) || !o.Desired.Wants(h.Name) })
	if len(fit) == 0 {
		return Host{}, fail.Unsafe.Errorf("no node answers; start etcdpivot on one")
	}
	rank := func(h Host) int {
		switch {
		case h.Report.Phase == Blocked:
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

// Refounded is the Desired of the cluster that grows from the seed. The config and the revocations carry over.
//
// The generation goes by the clock: two recoveries that never heard of each other must still be in order.
func (d Desired) Refounded(seed Seed, id api.ID, now time.Time) Desired {
	d.Replaced = append(slices.Clip(d.Replaced), d.Cluster)
	d.Cluster = Identity{Lineage: d.Cluster.Lineage, Generation: max(d.Cluster.Generation+1, int(now.Unix())), ID: id}
	// Terms begin again.
	d.Term, d.Version, d.Seed, d.Defrag, d.MayPause = 0, d.Version+1, &seed, nil, false
	return d
}

// Ancestor returns the cluster of that ID, if it is this one or one that a restore has replaced.
func (d Desired) Ancestor(id api.ID) (Identity, bool) {
	for _, known := range append(slices.Clip(d.Replaced), d.Cluster) {
		if known.ID == id && known.Known() {
			return known, true
		}
	}
	return Identity{}, false
}
