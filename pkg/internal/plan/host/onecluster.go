package host

import (
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file keeps a host from founding a cluster beside the real one, and from serving one that has been replaced.
// There is one rule for both: while no quorum vouches for what it would do, a host that has just started waits for the hosts
// that could know better. The wait is bounded, so a provisional cluster also yields when it meets the real one.

const (
	// patience outlasts a switch port that goes through the spanning tree's stages before it forwards.
	patience = 30 * time.Second
	// listenFor spans a few of the claims that a cluster sends to its founder's address.
	listenFor = 3 * time.Second
	// fenceSlack is far more than a restore takes to stop the old members that it reaches.
	fenceSlack = 30 * time.Second
)

// others lists the hosts that the config names, and that may hold a member.
func (f Facts) others() []string {
	return slices.DeleteFunc(f.State.ExpectedHosts(), func(name string) bool {
		return name == f.Name || len(f.State.Addresses(name)) == 0 || name != api.BootstrapName && !f.State.Wants(name)
	})
}

// awaited names the hosts that this one still waits to hear from. Any one of them may run a cluster by itself, after a recovery.
func (f Facts) awaited() []string {
	if !f.Cold || f.Waited >= patience || f.Quorum != nil || f.OtherRuns {
		return nil
	}
	// A machine that is up and runs nothing is what every install begins with. Later it is one that is still booting.
	installing := !f.State.Cluster.Known() || f.State.Provisional
	if !installing && (f.Record.Alone || f.State.Restore != nil) {
		return nil
	}
	return slices.DeleteFunc(f.others(), func(name string) bool {
		return slices.Contains(f.Answered, name) || installing && slices.Contains(f.Absent, name)
	})
}

// unlessAwaiting returns the verdict, or a wait if a host that could overrule it is silent.
func (f Facts) unlessAwaiting(v Verdict) Verdict {
	if silent := f.awaited(); /* guard: await-silent */ len(silent) > 0 {
		return verdict(Wait, "%s may know of a newer cluster, so this host waits up to %s for an answer", strings.Join(silent, ", "), patience)
	}
	return v
}

// decideFounding is for the founder while it knows of no cluster.
func (f Facts) decideFounding() Verdict {
	switch {
	case f.Witness != "":
		return Verdict{Wait, problem.OtherCluster.New("%s has a record of a cluster, so this host founds no second one", f.Witness)}
	case f.claimed():
		return f.waitForClaimant()
	case f.Cold && f.Waited < listenFor && len(f.others()) == 0 && (f.State.Config.HasBootstrapHost() || f.State.Config.NodeCount() > 1):
		return verdict(Listen, "it knows no other host's address, and listens for a cluster that calls it")
	case f.founding():
		return f.unlessAwaiting(verdict(CreateCluster, "founding was cut short before anything was served"))
	}
	return f.unlessAwaiting(verdict(CreateCluster, "no host that answers has a record of a cluster"))
}

// Claims returns what this host tells the hosts that may be in a second cluster, and the addresses and names at which they may be.
func (f Facts) Claims() (claim state.Claim, places []string) {
	d := f.State
	if !d.Cluster.Known() || d.Provisional {
		return claim, nil
	}
	for _, founder := range []string{d.Founder, d.Config.Founder()} {
		if founder == "" || founder == f.Name {
			continue
		}
		for _, address := range d.Addresses(founder) {
			places = append(places, address.String())
		}
		// A founder that picks its own address may have another by now.
		if configured, _ := d.Config.Host(founder); !configured.Address.IsValid() {
			places = append(places, d.Config.Join...)
		}
	}
	// A reinstalled node may have joined such a founder. Its old bundle takes no other call from a host that joined by token.
	for _, n := range d.Config.Nodes {
		if f.ByToken && d.Enrolment(n.Name).Key == "" && n.Name != f.Name {
			for _, address := range d.Addresses(n.Name) {
				places = append(places, address.String())
			}
		}
	}
	slices.Sort(places)
	return state.Claim{Host: f.Name, Cluster: d.Cluster, Installed: d.Installed}, slices.Compact(places)
}

// Heeds reports whether a claim concerns this host. Verified is false if the sender has a token's certificate that the host
// cannot check, which is believed only during an install, when tokens let machines in anyway.
func (f Facts) Heeds(claim state.Claim, verified bool) bool {
	d := f.State
	return !d.Cluster.Known() || state.ClusterState{Cluster: claim.Cluster}.Displaces(d) && (verified || !d.Installed)
}

func (f Facts) claimed() bool {
	return /* guard: claim */ f.Claim.Cluster.Known() && f.Heeds(f.Claim, true)
}

func (f Facts) waitForClaimant() Verdict {
	return Verdict{Wait, problem.FounderShutOut.New("%s belongs to the cluster %s, which has this root and name, so this host runs no second one",
		f.Claim.Host, f.Claim.Cluster.ID)}
}

// yielded reports that the host has taken the state of the cluster that displaces its member's.
func (f Facts) yielded() bool {
	return f.Record.Provisional && f.State.Cluster.Known() && f.State.Cluster.Lineage != f.Record.Cluster.Lineage
}

// Yields reports whether the host's member belongs to a provisional cluster that has met the real one.
func (f Facts) Yields() bool { return f.yielded() || f.State.Provisional && f.claimed() }

// decideYielding returns no action if the host has nothing left to give up.
func (f Facts) decideYielding() Verdict {
	if !f.Yields() && !f.claimed() {
		return Verdict{}
	}
	winner, installed := f.State.Cluster, f.State.Installed
	if !f.yielded() {
		winner, installed = f.Claim.Cluster, f.Claim.Installed
	}
	switch {
	case f.Yields() && f.Dir.Cluster != 0 && f.Dir.Cluster == f.Record.Cluster.ID:
		return verdict(SetAsideAndTell, "cluster %s was founded empty while the real one, %s, could not be heard, and has yielded to it with any writes that it took", f.Dir.Cluster, winner.ID)
	case f.Name == api.BootstrapName && installed:
		return Verdict{Abandon, problem.InstalledAlready.New("cluster %s has been installed with these keys already, so this host founds no second one", winner.ID)}
	case f.Yields() && !f.yielded():
		return f.waitForClaimant()
	}
	return Verdict{}
}

// replacedAt is when the first restore after the host's member began, by the clock of the command.
func (f Facts) replacedAt() time.Time {
	generation := f.State.Cluster.Generation
	for _, later := range f.State.Replaced {
		if later.Generation > f.Record.Cluster.Generation {
			generation = min(generation, later.Generation)
		}
	}
	return time.Unix(int64(generation), 0)
}

// decideReplaced sets the data of a cluster aside that a restore has replaced.
func (f Facts) decideReplaced() Verdict {
	if f.recorded() && f.Record.ServedAt.After(f.replacedAt().Add(fenceSlack)) {
		return verdict(SetAsideAndTell, "cluster %s was replaced at %s, and still served at %s; the writes that it acknowledged in between were dropped",
			f.Dir.Cluster, f.replacedAt().UTC().Format(time.RFC3339), f.Record.ServedAt.Format(time.RFC3339))
	}
	return verdict(SetAside, "cluster %s has been replaced by %s since this data was written", f.Dir.Cluster, f.State.Cluster.ID)
}

// reverted reports that the disk has been put back to an earlier time. A founder that was alone then would serve alone again.
func (f Facts) reverted() bool {
	return f.Dir.LacksEntries || f.Record.Provisional && !f.State.Provisional && f.Name == f.State.Founder
}
