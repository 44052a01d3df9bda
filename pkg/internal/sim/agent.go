package main

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	joinTimeout     = 15 * time.Second
	retireGrace     = 15 * time.Second
	unattendedAfter = 3 * time.Second
)

// announce is how a host that no leader calls learns the newest config.
func (w *world) announce(h *node) {
	if w.now < h.attendedUntil {
		return
	}
	for _, name := range h.desired.Expected() {
		if other := w.host(name); calls(h, other) {
			w.adopt(h, other.desired)
		}
	}
}

// live takes one step in the life of the host's member.
func (w *world) live(h *node) {
	configured, listed := h.desired.Config.Host(h.name)
	switch {
	case h.exiting:
		h.crash()
	case h.phase == state.Stopping:
		h.process, h.phase = nil, state.Starting
	case listed && configured.Address != h.address && h.process != nil:
		w.stopMember(h)
	case listed && configured.Address != h.address:
		w.say("%s moves to %s", h.name, configured.Address)
		h.address, h.sponsor = configured.Address, nil
	case h.process != nil:
		w.supervise(h)
	case h.founding:
		w.found(h)
	case h.sponsor != nil:
		w.join(h)
	case h.phase == state.Retired && h.isBootstrap():
		if h.desired.Installed || w.now >= h.deadline {
			w.say("%s exits", h.name)
			w.checkExit(h)
			h.record.Retired = true
			h.crash()
		}
	default:
		w.follow(h, w.verdict(h))
	}
}

func (w *world) supervise(h *node) {
	if _, member := h.data.applied.member(h.data.id); !member && h.data.applied.extends(h.data.joined) {
		h.process, h.phase = nil, state.Starting
	} else if !h.fresh() {
		f := w.survey(h, host.Facts{State: *h.desired})
		if f.Revoked || f.Quorum != nil && indexOf(f.Quorum.Members, h.record.MemberID) < 0 {
			w.stopMember(h)
		}
	}
}

// stopMember hands leadership on without asking whether that is safe, as a signal does.
func (w *world) stopMember(h *node) {
	h.phase = state.Stopping
	if h.leads() {
		t := w.beginTurn(h)
		o := w.observe(t)
		if to, ok := o.Successor(o.Leader); ok && o.Leader == h.data.id {
			w.checkSuccessor(w.host(to.Host))
			w.campaign(w.host(to.Host), true)
		}
	}
	h.process.open, h.process.drainedUntil = false, w.now+drainTTL
}

func (w *world) verdict(h *node) host.Verdict {
	f := host.Facts{Name: h.name, State: *h.desired, Record: h.record, Dir: host.Data{Path: "its directory", State: host.Empty}}
	if h.data != nil {
		f.Dir.State, f.Dir.Cluster, f.Dir.Member = host.Intact, h.data.cluster.id, h.data.id
		if h.data.corrupt {
			f.Dir.State = host.Corrupt
		}
	}
	if v := host.Decide(f); v.Action == host.Join && !h.isBootstrap() || v.Action == host.Retire {
		return v
	}
	f = w.survey(h, f)
	w.adopt(h, new(f.State))
	f.State = *h.desired
	return host.Decide(f)
}

func (w *world) survey(h *node, f host.Facts) host.Facts {
	for _, name := range f.State.Expected() {
		other := w.host(name)
		if other == h || !dials(h, other) {
			continue
		}
		if other.revoked(h) {
			f.Revoked = true
			break
		}
		if !other.desired.Cluster.Known() {
			continue
		}
		if f.Witness = name; other.desired.Newer(f.State) {
			f.State = *other.desired
		}
		if other.fresh() && other.desired.Cluster == f.State.Cluster {
			f.Quorum = &host.Quorum{Members: other.data.applied.members}
			break
		}
	}
	return f
}

func (w *world) follow(h *node, v host.Verdict) {
	was := h.phase
	switch v.Action {
	case host.Found:
		w.checkFounding(h)
		id := w.newID()
		h.record.Cluster, h.record.MemberID, h.record.FoundingToken = state.Identity{Lineage: id, ID: id}, w.newID(), "drawn"
		h.founding, h.phase = true, state.Starting
	case host.Join:
		h.phase = state.NoData
	case host.Start:
		if h.data.id != h.record.MemberID {
			h.record.Cluster, h.record.MemberID = h.desired.Cluster, h.data.id
		}
		w.runMember(h)
	case host.SetAside:
		w.say("%s sets its data aside: %s", h.name, v.Why)
		w.checkSetAside(h)
		h.data = nil
	case host.Retire:
		h.phase, h.deadline = state.Retired, w.now+retireGrace
	default:
		h.phase = state.Blocked
	}
	if h.phase != was && (h.phase == state.Blocked || h.phase == state.Retired) {
		w.say("%s is %s: %s", h.name, h.phase, v.Why)
	}
}

func (w *world) found(h *node) {
	if h.founding = false; h.desired.Cluster.Known() {
		w.say("%s has heard of a cluster, and gives up its founding", h.name)
		return
	}
	w.say("%s founds cluster %s", h.name, h.record.Cluster.ID)
	first := &entry{index: 1, term: 1, members: []state.Member{{ID: h.record.MemberID, Name: h.name, Address: h.address}}}
	d := *h.desired
	d.Cluster, d.Version = h.record.Cluster, 1
	c := &cluster{id: d.Cluster.ID, committed: first, versions: []*version{{ClusterState: d}}}
	w.clusters = append(w.clusters, c)
	h.data = &data{cluster: c, id: h.record.MemberID, term: 1, last: first, applied: first, joined: first}
	h.record.FoundingToken = ""
	w.adopt(h, &d)
	w.runMember(h)
}

func (w *world) join(h *node) {
	s := h.sponsor
	if s.process == nil || !handshakes(h, s) {
		if w.now >= h.deadline {
			h.sponsor = nil
		}
		return
	}
	h.sponsor = nil
	if m, ok := s.data.applied.member(h.record.MemberID); ok {
		w.checkEmptyStart(h, m)
		empty := &entry{}
		h.data = &data{cluster: s.data.cluster, id: m.ID, last: empty, applied: empty, joined: s.data.applied}
		w.runMember(h)
	}
}

func (w *world) runMember(h *node) {
	h.process, h.phase = &process{born: w.now, settings: h.desired.Settings()}, state.Running
}
