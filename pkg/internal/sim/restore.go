package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/rescue"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// replaces reports whether a restore has put the one cluster in the place of the other.
func replaces(later, earlier state.Identity) bool {
	return later.Lineage == earlier.Lineage && later.Generation > earlier.Generation
}

// latest is the cluster that was founded or restored last.
func (w *world) latest() *cluster { return w.clusters[len(w.clusters)-1] }

// disaster has the user restore or recover from beside any host, whether or not the cluster needs it.
// The command may be killed once it has told the first member's host.
var disaster = &eventKind{func(w *world, e event) {
	w.replaceCluster(w.victim(e).side, e.n%3 > 0, hostSet(e.n|e.who))
}}

// observeAsUser reads the hosts that a command on that side of a partition reaches.
func (w *world) observeAsUser(side int) (o view.Observation) {
	reached := func(h *node) bool { return h.awake() && h.side == side && !h.agentBlocked }
	for _, h := range w.hosts {
		if reached(h) && !w.isRival(h.desired.Cluster) && h.desired.Newer(o.State) {
			o.State = *h.desired
		}
	}
	for _, name := range o.State.ExpectedHosts() {
		h := w.host(name)
		seen := view.Host{Name: name, Address: h.address}
		if reached(h) && h.issuerGeneration >= o.State.Enrolment(name).IssuerGeneration {
			seen.Report = w.report(h)
		}
		o.Hosts = append(o.Hosts, seen)
	}
	return o.Merged()
}

// replaceCluster is "etcdpivot restore" or "etcdpivot recover". The user passes --lost only for hosts that will never run their member again.
func (w *world) replaceCluster(side int, fromSnapshot bool, told hostSet) (begun bool) {
	o := w.observeAsUser(side)
	// A user does not begin a second restore out of sight of a host that has the first. docs/design/reliability.md lists that as a limit.
	if slices.ContainsFunc(w.hosts[:], func(h *node) bool {
		return h.issued != nil && !h.record.Retired && replaces(h.desired.Cluster, o.State.Cluster)
	}) {
		return false
	}
	if w.unheardOf(o.State) {
		return false
	}
	lost := slices.DeleteFunc(o.State.ExpectedHosts(), func(name string) bool {
		h := w.host(name)
		return !h.destroyed && !h.record.Retired && h.issued != nil && !w.outOfTouch(h, o.State) &&
			(h.data != nil || h.issuerGeneration >= o.State.Enrolment(name).IssuerGeneration)
	})
	r, err := w.planReplacement(o, lost, fromSnapshot)
	if c := o.State.Cordon; c != nil && (problem.MayBeTurnedOff.Is(err) || problem.HostStopping.Is(err)) {
		w.uncordonWithoutLeader(*c)
		o = w.observeAsUser(side)
		r, err = w.planReplacement(o, lost, fromSnapshot)
	}
	if w.say("the user replaces the cluster; from a snapshot: %t; lost: %v", fromSnapshot, lost); err != nil {
		w.say("    refused: %s", err)
		return false
	}
	first, d := w.host(r.Host), o.State.Restored(r, w.newID(), time.Unix(int64(len(w.clusters)), 0))
	first.staged = first.staged || fromSnapshot
	own := host.RestoreFacts{Staged: first.staged, HasQuorum: first.fresh(), Address: first.address}
	if configured, listed := d.Config.Host(first.name); listed {
		own.Address = configured.Address
	}
	if commits, err := first.facts().AdmitRestore(d, own); !commits {
		w.say("    refused: %v", err)
		return false
	}
	if !fromSnapshot {
		w.checkRecovery(o, first)
	}
	w.say("%s begins cluster %s once %d of %v have stopped", first.name, d.Cluster.ID, r.Need, r.Fence)
	w.checkRestoreKeepsLock(o.State, first)
	w.tally[map[bool]string{true: "restores", false: "recoveries"}[fromSnapshot]]++
	founding := &entry{index: 1, term: 1, members: []state.Member{{ID: w.newID(), Name: first.name, Address: r.Address}}}
	w.clusters = append(w.clusters, &cluster{Identity: d.Cluster, committed: founding, versions: []*version{{ClusterState: d}}})
	for _, seen := range o.Hosts {
		if h := w.host(seen.Name); h == first || seen.Report != nil && told.has(h) {
			w.adopt(h, &d)
		}
	}
	return true
}

func (w *world) planReplacement(o view.Observation, lost []string, fromSnapshot bool) (state.Restore, error) {
	if fromSnapshot {
		r, err := rescue.PlanFence(o, lost)
		first, none := rescue.RestoreHost(o, "")
		r.Host, r.Address, r.Digest = first.Name, first.Address, "snapshot"
		return r, cmp.Or(err, none)
	}
	var positions []state.Position
	for _, seen := range o.Hosts {
		if h := w.host(seen.Name); seen.Report != nil {
			positions = append(positions, h.position())
		}
	}
	return rescue.PlanRecovery(o, lost, positions)
}

func (h *node) position() state.Position {
	if h.data == nil || h.data.corrupt {
		return state.Position{Host: h.name, Problem: "it has no sound data"}
	}
	cluster, known := h.facts().ClusterOf(h.data.cluster.ID)
	if !known {
		return state.Position{Host: h.name, Problem: "its data is of another cluster"}
	}
	return state.Position{Host: h.name, Generation: cluster.Generation, Term: h.data.last.term, Index: h.data.last.index}
}

// activate builds the first member of a restored cluster, from the staged snapshot or from the host's own data.
func (w *world) activate(h *node) {
	fromSnapshot := h.desired.Restore.Digest != ""
	if fromSnapshot && !h.staged || !fromSnapshot && (h.data == nil || h.data.corrupt) {
		h.phase = state.Blocked
		return
	}
	c := w.clusters[slices.IndexFunc(w.clusters, func(c *cluster) bool { return c.Identity == h.desired.Cluster })]
	founding := c.committed
	for founding.prev != nil {
		founding = founding.prev
	}
	if !fromSnapshot {
		db := h.data.last.db()
		db.full, founding.store = 0, &db
	}
	w.say("%s builds the first member of cluster %s", h.name, c.ID)
	h.data, h.phase = &data{cluster: c, id: founding.members[0].ID, term: 1, last: founding, applied: founding, joined: founding}, state.Starting
}

// checkRecovery wants every acknowledged write that a host that answered still has.
func (w *world) checkRecovery(o view.Observation, chosen *node) {
	if o.State.Differences.Outvoted(chosen.data.id) {
		w.violate(rightData, "the recovery goes on from %s, which has been outvoted", chosen.name)
	}
	for _, seen := range o.Hosts {
		h := w.host(seen.Name)
		if seen.Report == nil || h.position().Problem != "" || h.data.cluster != chosen.data.cluster || h.data.wasWrong {
			continue
		}
		if committed := h.data.cluster.committed; h.data.last.extends(committed) && !chosen.data.last.extends(committed) {
			w.violate(noLostWrite, "the recovery goes on from %s, which lacks entry %d that %s has", chosen.name, committed.index, h.name)
		}
	}
}

// outOfTouch reports whether a reinstalled host knows none of the hosts that are left to tell it of d. Its user passes --lost.
func (w *world) outOfTouch(h *node, d state.ClusterState) bool {
	couldTell := func(name string) bool {
		other := w.host(name)
		return other != h && d.Wants(name) && other.desired != nil && other.desired.Cluster.Lineage == d.Cluster.Lineage
	}
	return h.data == nil && h.desired != nil && h.desired.Cluster != d.Cluster && !slices.ContainsFunc(h.desired.ExpectedHosts(), couldTell)
}

// unheardOf reports whether d is so old that it names none of the voters. No command could fence them, and docs/design/reliability.md lists that as a limit.
func (w *world) unheardOf(d state.ClusterState) bool {
	return slices.ContainsFunc(w.clusters, func(c *cluster) bool {
		return c.Identity == d.Cluster && !slices.ContainsFunc(c.committed.members, func(m state.Member) bool { return slices.Contains(d.ExpectedHosts(), m.Name) })
	})
}

// forgetAbandonedRestore drops a restore that only its first host has heard of, once the old cluster has revoked that host.
func (w *world) forgetAbandonedRestore() {
	if len(w.clusters) < 2 || w.latest().started || w.latest().versions[0].Restore == nil {
		return
	}
	c := w.latest()
	knows := func(h *node) bool {
		return h.desired != nil && h.desired.Cluster == c.Identity && h.phase != state.Retired
	}
	if w.host(c.versions[0].Restore.Host).phase == state.Retired && !slices.ContainsFunc(w.hosts[:], knows) {
		w.clusters = w.clusters[:len(w.clusters)-1]
	}
}
