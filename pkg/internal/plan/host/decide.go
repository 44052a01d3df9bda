package host

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Action is what to do with the directory.
type Action string

// The actions.
const (
	CreateCluster   Action = "found"              // create the cluster
	StartRestored   Action = "restore"            // become the first member of a restored cluster
	Join            Action = "join"               // wait to be added as a new learner
	Start           Action = "start"              // run the member whose data this is
	SetAside        Action = "set aside"          // move the data out of the way, then decide again
	SetAsideAndTell Action = "set aside and tell" // the same for data that a person should look at, which status then names
	Listen          Action = "listen"             // for a moment, before founding
	Abandon         Action = "abandon"            // end the bootstrap, because the cluster exists
	Retire          Action = "retire"             // run no member
	Wait            Action = "wait"               // for the cluster to answer
	Refuse          Action = "refuse"             // until a person acts
)

// Verdict is an action with its reason.
type Verdict struct {
	Action Action
	// Why is a problem.Problem wherever a person may have to act.
	Why error
}

func verdict(a Action, format string, args ...any) Verdict {
	return Verdict{a, fmt.Errorf(format, args...)}
}

// Decide says what a host does whenever it runs no member: at its start, and after each end of its member.
func Decide(f Facts) Verdict {
	switch yielding := f.decideYielding(); {
	case yielding.Action != "":
		return yielding
	case f.Name == api.BootstrapName && !f.RestoresHere() && f.bootstrapIsOut():
		if f.State.Differences.Outvoted(f.Dir.Member) {
			return f.setOutvotedAside()
		}
		return verdict(Retire, "the bootstrap member has been removed")
	case f.Revoked:
		return Verdict{Retire, problem.BundleRevoked.New("the bundle of %s has been revoked", f.Name)}
	case f.Dir.State == Unusable:
		return verdict(Refuse, "%s", f.Dir.Problem)
	case f.migrates():
		return f.decideMigrating()
	case f.RestoresHere() && (f.Dir.Cluster == 0 || f.ofOurCluster()):
		return f.decideRestore()
	case f.Dir.State == Empty:
		return f.decideEmpty()
	case f.Dir.Cluster != 0 && !f.ofOurCluster():
		return f.refuse(fmt.Sprintf("%s holds data of cluster %s, not %s", f.Dir.Path, f.Dir.Cluster, f.ourCluster()))
	case f.otherOwner() != "":
		return f.refuse(fmt.Sprintf("%s holds the data of %s (member %s), not of %s", f.Dir.Path, f.otherOwner(), f.Dir.Member, f.Name))
	case f.Dir.State == Corrupt:
		return f.decideCorrupt()
	}
	return f.decideIntact()
}

// RestoresHere is true from the fence of a restore until this host has taken on the new member.
func (f Facts) RestoresHere() bool {
	r := f.State.Restore
	return r != nil && r.Host == f.Name && f.Record.Cluster != f.State.Cluster && f.Quorum == nil
}

func (f Facts) fenced() bool { return f.State.Restore.Fenced(append(slices.Clip(f.Stopped), f.Name)) }

func (f Facts) decideRestore() Verdict {
	switch {
	case /* guard: fence */ !f.fenced():
		return Verdict{Wait, problem.AwaitsFence.New("the restore waits until %d of %s have stopped their old members",
			f.State.Restore.Need, strings.Join(f.State.Restore.Fence, ", "))}
	case f.Dir.State == Intact && f.Dir.Cluster == f.State.Cluster.ID:
		return verdict(Start, "the restored data is in place")
	}
	return verdict(StartRestored, "the old cluster is fenced")
}

func (f Facts) bootstrapIsOut() bool {
	if f.Record.Retired || f.State.Installed {
		return true
	}
	isBootstrap := func(m state.Member) bool { return m.ID == f.Record.MemberID || m.Name == api.BootstrapName }
	return f.Quorum != nil && !slices.ContainsFunc(f.Quorum.Members, isBootstrap)
}

// founding reports that an attempt to create the cluster was interrupted. It is given up once another cluster is known.
func (f Facts) founding() bool { return f.Record.FoundingToken != "" && !f.State.Cluster.Known() }

func (f Facts) decideEmpty() Verdict {
	mayFound := f.founding() || f.Name == f.State.Config.Founder() && !f.ByToken && /* guard: no-record */ !f.State.Cluster.Known() && /* guard: no-record */ !f.Record.Cluster.Known()
	switch {
	case mayFound:
		return f.decideFounding()
	case !f.State.Keeps(f.Name) && f.Name != api.BootstrapName:
		return verdict(Retire, "%s is not in the config", f.Name)
	case f.Record.MemberID != 0 && f.Record.FoundingToken == "" && f.Quorum == nil:
		// The old ID has voted and acknowledged writes. Without its log it would break both promises.
		return Verdict{Wait, problem.DataMissing.New("%s is empty, but this host has been member %s, and no quorum answers to add it anew",
			f.Dir.Path, f.Record.MemberID)}
	}
	return verdict(Join, "%s is empty", f.Dir.Path)
}

func (f Facts) decideCorrupt() Verdict {
	switch {
	case f.founding():
		return verdict(SetAside, "founding was cut short before anything was served")
	case f.Dir.Cluster == 0 && f.Record.MemberID == 0:
		return f.refuse(fmt.Sprintf("%s holds damaged data that this host has no record of (%s)", f.Dir.Path, f.Dir.Problem))
	case /* guard: last-copy */ f.Quorum == nil:
		return verdict(Wait, "the data in %s is damaged (%s) and may be the last copy; it stays until the other members have a quorum", f.Dir.Path, f.Dir.Problem)
	}
	return verdict(SetAside, "the data is damaged (%s), and the other members have a quorum", f.Dir.Problem)
}

func (f Facts) decideIntact() Verdict {
	_, member := f.listedMember()
	switch {
	case /* guard: keep-replaced-data */ f.Superseded() && f.Dir.Cluster != f.State.Cluster.ID && f.Quorum == nil:
		// If the host of the restored cluster's first member is lost, another recovery needs this data.
		return verdict(Wait, "the cluster is being restored, and the old data stays until it serves")
	case f.State.Cluster.Known() && f.Dir.Cluster != f.State.Cluster.ID:
		return f.decideReplaced()
	case member && f.reverted():
		return verdict(SetAside, "the data is older than what member %s has acknowledged, as after a revert of its disk, and the other members have a quorum", f.Dir.Member)
	case member:
		return verdict(Start, "the data is this host's, and it is still a member")
	case f.Quorum != nil && f.State.Differences.Outvoted(f.Dir.Member):
		return f.setOutvotedAside()
	case f.Quorum != nil:
		return verdict(SetAside, "member %s has been removed from the cluster", f.Dir.Member)
	case f.recorded():
		return f.unlessAwaiting(verdict(Start, "the data is this host's"))
	case f.State.Installed && f.State.Config.NodeCount() == 1 && f.State.Wants(f.Name) && f.Record.MemberID == 0:
		return verdict(Start, "the data is this cluster's, which has no other node to vouch for it")
	}
	return verdict(Wait, "%s holds member %s, which this host has no record of, and no quorum answers to vouch for it", f.Dir.Path, f.Dir.Member)
}

// setOutvotedAside keeps the evidence, which nothing erases automatically. The reason stays in the status, so it omits
// the member ID: scripts wait for that to disappear.
func (f Facts) setOutvotedAside() Verdict {
	found, _ := f.State.Differences.Of(f.Dir.Member)
	return verdict(SetAsideAndTell, "the data differed from the majority's %s, so its member was replaced", found.Where())
}

func (f Facts) recorded() bool {
	return f.Dir.Cluster == f.Record.Cluster.ID && f.Dir.Member == f.Record.MemberID
}

// listedMember finds the directory's member in the quorum's list.
func (f Facts) listedMember() (state.Member, bool) {
	if f.Quorum != nil {
		for _, m := range f.Quorum.Members {
			if m.ID == f.Dir.Member {
				return m, true
			}
		}
	}
	return state.Member{}, false
}

// otherOwner names the member whose data this is, if that is not this host.
func (f Facts) otherOwner() string {
	if m, ok := f.listedMember(); ok && m.Name != f.Name && !f.recorded() {
		return cmp.Or(m.Name, "another host")
	}
	return ""
}

// ofOurCluster accepts the pinned cluster, and what that replaced: the cluster before a restore, or a founding or restore that never served.
// A record that is left from an unrelated install does not make its data ours.
func (f Facts) ofOurCluster() bool {
	related := !f.State.Cluster.Known() || f.Record.Admits(f.State.Cluster)
	_, known := f.State.Ancestor(f.Dir.Cluster)
	return known || (f.Dir.Cluster == f.Record.Cluster.ID || f.Dir.Cluster == f.Record.Restoring) && related
}

// HasData reports whether the directory holds a member of this cluster, sound or not.
func (f Facts) HasData() bool { return f.Dir.Cluster != 0 && f.ofOurCluster() }

func (f Facts) ourCluster() string {
	if f.State.Cluster.Known() {
		return fmt.Sprintf("%s (%s)", f.State.Config.Name, f.State.Cluster.ID)
	}
	return f.State.Config.Name + " (which this host has not seen yet)"
}

// refuse keeps data that is not this host's, until the operator names it.
func (f Facts) refuse(finding string) Verdict {
	if f.SetAsideLabel != 0 && f.SetAsideLabel == f.Dir.Label() {
		return verdict(SetAside, "%s, and the operator said to set it aside", finding)
	}
	return Verdict{Refuse, problem.ForeignData.New("%s; nothing was changed", finding).With(f.Dir.Label().String())}
}

// migrates reports whether the host's member is one that stock etcd has run, or is about to.
func (f Facts) migrates() bool {
	m, listed := f.State.Migration.MemberOn(f.Name)
	removed := f.Quorum != nil && !slices.ContainsFunc(f.Quorum.Members, func(other state.Member) bool { return other.ID == m.ID })
	return /* guard: migrating-host */ listed && !removed && !f.Superseded() && (f.Record.MemberID == 0 || /* guard: migrated-before */ f.Record.MemberID == m.ID)
}

// decideMigrating starts the member or does nothing. It never sets data aside, which a failed trial must be able to hand back.
func (f Facts) decideMigrating() Verdict {
	m, _ := f.State.Migration.MemberOn(f.Name)
	switch {
	case f.Dir.State == Empty:
		return Verdict{Refuse, problem.StockDataMissing.New("%s is empty, and should hold member %s", f.Dir.Path, m.ID)}
	case f.Dir.State == Corrupt:
		return Verdict{Refuse, problem.StockDataDamaged.New("the data in %s is damaged (%s)", f.Dir.Path, f.Dir.Problem)}
	case f.Dir.Cluster != f.State.Cluster.ID || f.Dir.Member != m.ID:
		return verdict(Refuse, "%s holds member %s of cluster %s, and %s is member %s of %s; use this host's own bundle and data", f.Dir.Path, f.Dir.Member, f.Dir.Cluster, f.Name, m.ID, f.State.Cluster.ID)
	}
	return verdict(Start, "the data is that of this host's stock member")
}
