package main

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file models stock etcd, and what our members do differently beside it.

const stockVersion = "3.6"

// foundStock starts a stock cluster, and gives each node the bundle that "etcdpivot adopt" writes.
func (w *world) foundStock(d state.ClusterState) {
	first := &entry{index: 1, term: 1}
	for _, n := range d.Config.Nodes {
		first.members = append(first.members, state.Member{ID: w.newID(), Name: n.Name, Address: n.Address})
	}
	id := w.newID()
	d.Cluster, d.Term, d.Version = state.Identity{Lineage: id, ID: id}, first.term, 1
	d.Level = state.CurrentLevel
	d.Migration = &state.Migration{Etcd: stockVersion, Members: first.members}
	bundle := &version{ClusterState: d}
	c := &cluster{Identity: d.Cluster, started: true, committed: first, versions: []*version{bundle}}
	w.clusters = append(w.clusters, c)
	w.say("stock etcd founds cluster %s", id)
	for _, m := range first.members {
		h := w.host(m.Name)
		h.install(&bundle.ClusterState)
		h.stock, h.data = true, &data{cluster: c, id: m.ID, term: 1, last: first, applied: first, joined: first}
		w.start(h)
	}
}

// liveStock is the kubelet or systemd, which keeps stock etcd running if it can open the data.
func (w *world) liveStock(h *node) {
	switch {
	case h.exiting:
		h.crash()
	case h.process == nil && h.data != nil && !h.data.corrupt && !h.data.applied.db().raised:
		w.runMember(h)
	}
}

// letsIn reports whether the host's peer port accepts the other's certificate.
func (h *node) letsIn(other *node) bool {
	if h.stock || !other.stock {
		return h.stock || !h.revoked(other)
	}
	m := h.desired.Migration
	return m != nil && taken(m.Members, other.address)
}

func (h *node) ejecting() bool { return h.desired.Migration != nil && h.desired.Migration.Eject }

func (w *world) reportMigration(h *node, r *state.MemberReport) {
	if h.desired.Migration == nil {
		return
	}
	for _, other := range w.hosts {
		if other.stock && connected(h, other) {
			r.StockPeers = append(r.StockPeers, other.data.id)
		}
	}
	if r.Fresh {
		r.Turn = h.data.applied.db().turn
	}
}

// raiseVersion is etcd's version monitor. A leader asks every member but itself, so only a downgrade holds a lone one back.
func (w *world) raiseVersion() {
	l := w.raftLeader()
	if l == nil || l.stock || l.data.last.db().raised || len(l.data.applied.members) == 1 && l.ejecting() {
		return
	}
	for _, m := range l.data.applied.members {
		if p := w.peer(l, m); p != l && (p == nil || p.stock || p.desired.Migration != nil) {
			return
		}
	}
	w.say("%s raises the cluster's version", l.name)
	w.checkRaise()
	w.propose(l, func(s *store) { s.raised = true })
}

// raftLeader returns the host whose member can commit, whichever program runs it.
func (w *world) raftLeader() *node {
	if i := slices.IndexFunc(w.hosts[:], func(h *node) bool { return h.awake() && h.leads() && h.fresh() }); i >= 0 {
		return w.hosts[i]
	}
	return nil
}

// memberHost returns the first member's host that matches, or nil.
func (w *world) memberHost(matches func(*node, api.ID) bool) *node {
	for _, m := range w.latest().committed.members {
		if h := w.hostAt(m.Address); matches(h, m.ID) {
			return h
		}
	}
	return nil
}

func (w *world) stockMember() *node {
	return w.memberHost(func(h *node, _ api.ID) bool { return h.stock })
}
