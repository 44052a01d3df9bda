package main

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The checks here are made as a host acts by itself, where those in invariants.go judge the leader's steps.

func (w *world) checkSuccessor(h *node) {
	if !h.fresh() || !h.process.open {
		w.violate(noLostRequest, "a stopping leader picks %s, which does not serve", h.name)
	}
}

func (w *world) checkCommit(l *node) {
	if !l.data.last.extends(l.data.cluster.committed) {
		w.violate(noLostWrite, "%s commits a log that lacks entry %d", l.name, l.data.cluster.committed.index)
	}
	if slices.ContainsFunc(w.clusters, func(c *cluster) bool { return c.started && replaces(c.Identity, l.data.cluster.Identity) }) {
		w.violate(oneCluster, "%s commits in cluster %s, although the cluster that replaces it has started", l.name, l.data.cluster.ID)
	}
}

func (w *world) checkEmptyStart(h *node, m state.Member) {
	if !m.Learner || m.Name != "" {
		w.violate(noLostWrite, "%s starts on an empty directory as member %s, which has acknowledged writes", h.name, m.ID)
	}
}

func (w *world) checkVersion(c *cluster, v *version) {
	if c.version(&v.ClusterState) != nil {
		w.violate(noLostChange, "version %d is written twice in term %d", v.Version, v.Term)
	}
}

func (w *world) checkConfirmed(c *cluster, v *version) {
	if !v.follows(c.versions[c.inForce]) {
		w.violate(noLostChange, "version %d is confirmed, and undoes an earlier one that was", v.Version)
	}
}

func (w *world) checkApply(c *cluster, from uint64) {
	if slices.Contains(c.won, from) {
		w.violate(noLostChange, "two applies to version %d have both won", from)
	}
	c.won = append(c.won, from)
}

func (w *world) checkFence(t *round, h *node) {
	switch pinned := h.desired.Cluster; {
	case pinned.ID != 0 && pinned.ID != t.cluster.ID && !replaces(t.cluster.Identity, pinned):
		w.violate(oneCluster, "%s obeys the leader of another cluster", h.name)
	case h.process != nil && h.data.cluster == t.cluster && h.data.term > t.o.Term:
		w.violate(fenced, "%s, in term %d, obeys a step of term %d", h.name, h.data.term, t.o.Term)
	}
}

func (w *world) checkAdoption(h *node, d *state.ClusterState) {
	if pinned := h.desired.Cluster; pinned.ID != 0 && pinned.ID != d.Cluster.ID && !replaces(d.Cluster, pinned) && !w.mayYield(h, d.Cluster) {
		w.violate(oneCluster, "%s leaves cluster %s for %s", h.name, pinned.ID, d.Cluster.ID)
	}
}

func (w *world) checkFounding(h *node) {
	if h.record.FoundingToken != "" {
		return
	}
	for _, other := range w.hosts {
		_, listed := h.desired.Config.Host(other.name)
		if listed && (calls(h, other) || h.late && other.up) && other.desired.Cluster.ID != 0 {
			w.violate(oneCluster, "%s founds a cluster although %s has a record of one", h.name, other.name)
		}
	}
}

func (w *world) checkSetAside(h *node) {
	w.checkSetAsideInMigration(h)
	d := h.data
	if h.facts().Yields() {
		if d.cluster.hadTwoVoters() {
			w.violate(oneCluster, "%s gives up cluster %s, which has had two voters", h.name, d.cluster.ID)
		}
		return
	}
	if slices.ContainsFunc(w.hosts[:], func(o *node) bool { return o.fresh() && replaces(o.data.cluster.Identity, d.cluster.Identity) }) {
		return
	}
	switch _, member := d.cluster.committed.member(d.id); {
	case member && !d.corrupt:
		w.violate(dataKept, "%s sets aside the sound data of a member", h.name)
	case !member && h.desired.Differences.Outvoted(d.id):
		// A majority had better data when it removed this member, even if none of it serves right now.
		return
	}
	if !slices.ContainsFunc(w.hosts[:], func(o *node) bool { return o.fresh() && o.data.cluster == d.cluster }) {
		w.violate(dataKept, "%s sets aside what may be the last copy", h.name)
	}
}

func (w *world) checkExit(h *node) {
	for _, c := range w.clusters {
		if c.ID == h.desired.Cluster.ID && slices.ContainsFunc(c.committed.members, func(m state.Member) bool { return m.Address == h.address }) {
			w.violate(quorumKept, "the bootstrap host exits while it is a member")
		}
	}
}

func (w *world) checkErase(h *node) {
	if h.desired.Differences.Outvoted(h.data.id) {
		w.violate(dataKept, "%s erases the data that was outvoted", h.name)
	}
	if !h.data.cluster.committed.hasMajority(func(m state.Member) bool { return w.hostAt(m.Address) != h && w.hostAt(m.Address).runs(m.ID) }) {
		w.violate(dataKept, "%s erases what may be the last copy", h.name)
	}
}
