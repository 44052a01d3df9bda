package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// maxCalmRounds is several times what the longest repair takes.
const maxCalmRounds = 300

// rescueRounds is how often the user looks whether the quorum is lost for good, and then recovers or restores.
const rescueRounds = 10

// survives reports whether a quorum could still form without that host's data, under
// every membership that some copy of the data may go by.
func (w *world) survives(without *node) bool {
	if len(w.clusters) == 0 || w.foundedTwice() {
		return len(w.clusters) == 0
	}
	if c := w.latest(); !c.started {
		// Until it has, a restored cluster hangs on one host, and on the old voters that have yet to stop.
		r := c.versions[0].Restore
		h := w.host(r.Host)
		gone := func(name string) bool {
			return w.host(name).destroyed || w.host(name).record.Retired || w.outOfTouch(w.host(name), c.versions[0].ClusterState)
		}
		return h != without && h.desired.Cluster == c.Identity && (h.staged && r.Digest != "" || r.Digest == "" && h.data != nil && !h.data.corrupt) &&
			!slices.ContainsFunc(r.Fence, gone)
	}
	kept := func(m state.Member) bool {
		h := w.hostAt(m.Address)
		return h != without && h.holds(m.ID) && !h.record.Retired
	}
	committed := w.latest().committed
	for _, h := range w.hosts {
		if h == without || h.data == nil || !h.holds(h.data.id) {
			continue
		}
		if h.data.last.extends(committed) && !h.data.last.hasMajority(kept) {
			return false
		}
	}
	// Someone who has every write must be able to win an election by the membership that it knows.
	return committed.hasMajority(kept) && slices.ContainsFunc(w.hosts[:], func(h *node) bool {
		return h != without && h.data != nil && h.holds(h.data.id) && h.data.last.extends(committed) &&
			h.data.applied.votes(h.data.id) && h.data.applied.hasMajority(kept)
	})
}

// calm ends the faults, does what is asked of an operator, and waits for the cluster to be as configured.
func (w *world) calm() {
	w.say("the faults stop")
	w.kube.down, w.loss = false, noLoss
	for _, h := range w.hosts {
		w.mend(h)
	}
	if w.setup.mixed {
		w.calmMixed()
		return
	}
	// A restore that was lost with the only host that knew of it never happened.
	w.clusters = slices.DeleteFunc(w.clusters, func(c *cluster) bool {
		return !c.started && !slices.ContainsFunc(w.hosts[:], func(h *node) bool { return h.desired != nil && h.desired.Cluster == c.Identity })
	})
	if len(w.clusters) == 0 {
		w.founder().destroyed = false
		w.start(w.founder())
	}
	// A bootstrap host that is there for the hand-over must be enough to get the Endpoints right.
	boot := w.hosts[0]
	bootPublishes := !w.setup.compares && !w.foundedTwice() && w.writable() && boot.access && boot.data != nil && boot.holds(boot.data.id) && boot.data.cluster.committed.votes(boot.data.id)
	for _, h := range w.hosts[1:] {
		// One that was revoked while it was cut off cannot be stopped, and may have the last word.
		bootPublishes = bootPublishes && (h.publisher.state(w.now).Assigned == nil || calls(boot, h))
	}

	lack := "no cluster is founded"
	for round := 0; round < maxCalmRounds && w.broken == nil; round++ {
		w.round()
		if len(w.clusters) == 0 {
			continue
		}
		w.forgetAbandonedRestore()
		if w.foundedTwice() && w.rivalsMustYield() {
			lack = "a second cluster stays apart"
			continue
		}
		d := w.newest()
		if d == nil || w.foundedTwice() || w.lostBeforeAnyNode(d) || !w.survives(nil) && w.unheardOf(d.ClusterState) {
			w.say("no host remembers the cluster, a second one was founded unseen, or no node is left to restore on; that takes a new install")
			w.tally["schedules beyond repair"]++
			return
		}
		if round%rescueRounds == rescueRounds-1 && !w.survives(nil) && !w.observeAsUser(0).Quorum && !w.replaceCluster(0, false, everyHost) {
			w.replaceCluster(0, true, everyHost)
		}
		if round%rescueRounds == rescueRounds-1 {
			w.operateDamage(d)
		}
		w.operate(d, bootPublishes && len(w.clusters) == 1)
		if lack = w.lack(w.newest()); lack == "" && w.idle {
			w.tally["schedules converged"]++
			return
		}
	}
	w.violate(converges, "%s", lack)
}

// newest returns the latest cluster state that a running host holds.
func (w *world) newest() *version {
	var newest *version
	for _, h := range w.hosts {
		for _, c := range w.clusters {
			if !h.up || h.desired.Cluster != c.Identity {
				continue
			}
			if v := c.version(h.desired); newest == nil || cmp.Or(cmp.Compare(c.Generation, newest.Cluster.Generation), cmp.Compare(v.Term, newest.Term), cmp.Compare(v.Version, newest.Version)) > 0 {
				newest = v
			}
		}
	}
	return newest
}

func (w *world) operate(d *version, bootPublishes bool) {
	w.enrol(&d.ClusterState)
	for _, n := range d.Config.Nodes {
		h := w.host(n.Name)
		h.destroyed = false
		w.start(h)
	}
	if w.setup.byToken {
		w.operateMachines(d)
	}
	if len(d.Config.Nodes) > 0 && (!bootPublishes || !w.hosts[0].up && w.kube.objects != nil && !w.kube.objects.Bootstrap.IsValid()) {
		w.host(d.Config.Nodes[0].Name).access = true
	}
	if h := w.leader(0); h != nil && w.idle && d.Config.Bootstrap.Removal == api.RemovalManual && !d.Released {
		w.release(h)
	}
	w.operateUpkeep(d)
}

// stranded reports whether the cluster has left every host that h knows of. Only --join helps then.
func (w *world) stranded(h *node) bool {
	return !slices.ContainsFunc(h.desired.ExpectedHosts(), func(name string) bool { return name != h.name && w.host(name).fresh() && h.knows(w.host(name)) })
}

// lack says how the world still differs from what was asked.
func (w *world) lack(d *version) string {
	c := w.latest()
	members := c.committed.members
	if standby, waits := d.Standby(); waits {
		i := slices.IndexFunc(members, func(m state.Member) bool { return m.Name == standby.Name })
		if i < 0 || !members[i].Learner || !w.host(standby.Name).fresh() {
			return "the standby " + standby.Name + " is not a learner that has caught up"
		}
		members = slices.Delete(slices.Clone(members), i, i+1)
	}
	if len(members) != d.Config.NodeCount() {
		return fmt.Sprintf("there are %d members for %d nodes", len(members), d.Config.NodeCount())
	}
	for _, m := range members {
		h := w.hostAt(m.Address)
		switch n, wanted := d.Config.Node(h.name); {
		case !wanted:
			return h.name + " is still a member"
		case m.Learner || !h.runs(m.ID) || !h.fresh() || !h.process.open:
			return h.name + " does not serve"
		case h.data.wrong():
			return h.name + " holds wrong data"
		case m.Address != n.Address || h.address != n.Address:
			return h.name + " is not at its address"
		case c.version(h.desired) != d:
			return h.name + " lacks the newest config"
		}
	}
	publishers := 0
	for _, h := range w.hosts {
		if h.publisher.state(w.now).Assigned != nil {
			publishers++
		}
		// A restore may go by a config from before the bundle was issued. docs/design/reliability.md lists that as a limit.
		if h.issued != nil && !replaces(d.Cluster, h.issued.Cluster) && !h.isBootstrap() && !d.Keeps(h.name) && d.Enrolment(h.name).IssuerGeneration <= h.issuerGeneration &&
			slices.ContainsFunc(d.Hosts, func(e state.Enrolment) bool { return e.Name == h.name }) {
			return "the bundle of " + h.name + " is not revoked"
		}
	}
	published := func(list []state.Member) bool {
		return len(list) == len(members) && !slices.ContainsFunc(list, func(m state.Member) bool { return !slices.Contains(members, m) })
	}
	switch r := w.kube.objects; {
	case !d.follows(c.versions[c.inForce]):
		return "a confirmed change of the config is lost"
	case slices.ContainsFunc(d.Differences, func(found state.Difference) bool { return !found.Replaced }):
		return "a difference is still on record"
	case !d.Installed:
		return "the install is not complete"
	case w.hosts[0].up && !w.stranded(w.hosts[0]):
		return "the bootstrap host has not exited"
	case !d.Config.Publish.On():
	case r == nil || r.Bootstrap.IsValid() || !published(r.Serving) || !published(r.Nodes):
		return "the published objects are out of date"
	case publishers > 1:
		return "two hosts publish"
	}
	return w.lackOfUpkeep(d)
}
