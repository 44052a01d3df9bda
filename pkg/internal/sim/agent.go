package main

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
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
	for _, name := range h.desired.ExpectedHosts() {
		if other := w.host(name); calls(h, other) {
			w.adopt(h, other.desired)
		}
	}
}

// live takes one step of the host's supervisor. The decisions are those of plan/host; only their effects are modelled.
func (w *world) live(h *node) {
	configured, listed := h.desired.Config.Host(h.name)
	switch {
	case h.exiting:
		h.crash()
	case h.process != nil && h.facts().Superseded():
		w.say("%s stops its old member", h.name)
		h.process, h.phase = nil, state.Starting
		w.assign(h, nil)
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
	case h.phase == state.Retired && h.isBootstrap() && !h.facts().RestoresHere():
		if h.desired.Installed || w.now >= h.deadline {
			w.say("%s exits", h.name)
			w.checkExit(h)
			h.record.Retired = true
			w.erase(h)
			h.crash()
		}
	default:
		w.follow(h, w.gather(h))
	}
}

func (w *world) supervise(h *node) {
	if h.record = h.facts().RecordRunning(); h.fresh() {
		alone, voters := h.data.applied.countVoters(func(m state.Member) bool { return m.ID == h.data.id })
		h.record.Alone = alone == voters
	}
	if _, member := h.data.applied.member(h.data.id); !member && h.data.applied.extends(h.data.joined) {
		h.process, h.phase = nil, state.Starting
	} else if !h.fresh() && w.survey(h, h.facts()).Removed() {
		w.stopMember(h)
	}
}

// stopMember hands leadership on without asking whether that is safe, as a signal does.
func (w *world) stopMember(h *node) {
	h.phase = state.Stopping
	if h.leads() && !h.stock {
		t := w.beginRound(h)
		o := w.observe(t)
		if to, ok := plan.Successor(o, o.Leader); ok && o.Leader == h.data.id {
			w.checkSuccessor(w.host(to.Host))
			w.campaign(w.host(to.Host), true)
		}
	}
	h.process.open, h.process.drainedUntil = false, w.now+drainTTL
}

// gather is the supervisor's: it reads the modelled disk, and asks the other hosts if plan/host says so.
func (w *world) gather(h *node) host.Facts {
	f := h.facts()
	f.Cold, f.Waited = h.cold, w.now-h.startedAt
	if f.Dir = (host.Data{Path: "its directory", State: host.Empty}); h.data != nil {
		f.Dir.State, f.Dir.Cluster, f.Dir.Member = host.Intact, h.data.cluster.ID, h.data.id
		if h.data.corrupt {
			f.Dir.State = host.Corrupt
		}
	}
	if !f.NeedsSurvey() {
		return f
	}
	f = w.survey(h, f)
	w.adopt(h, new(f.State))
	h.cold = h.cold && f.Quorum == nil
	return f.Under(*h.desired)
}

func (w *world) survey(h *node, f host.Facts) host.Facts {
	for _, name := range f.State.ExpectedHosts() {
		if other := w.host(name); !f.SurveyDone() && other != h && dials(h, other) {
			if f.Revoked = other.revoked(h); !f.Revoked && other.knows(h) {
				f = f.WithReport(w.report(other))
			}
		} else if !other.up && !other.destroyed && other.side == h.side && !other.agentBlocked && !h.agentBlocked {
			f.Absent = append(slices.Clip(f.Absent), name)
		}
	}
	return f
}

func (w *world) follow(h *node, f host.Facts) {
	was, v := h.phase, host.Decide(f)
	switch v.Action {
	case host.CreateCluster:
		w.checkFounding(h)
		h.record, h.founding, h.phase = f.RecordFounding(w.newID(), w.newID(), "drawn", true), true, state.Starting
	case host.StartRestored:
		h.record = f.RecordRestore()
		w.activate(h)
	case host.Join:
		h.phase = state.NoData
	case host.Start:
		h.record = f.RecordStart()
		w.runMember(h)
	case host.SetAside, host.SetAsideAndTell:
		w.say("%s sets its data aside: %s", h.name, v.Why)
		w.checkSetAside(h)
		h.data = nil
	case host.Listen:
	case host.Abandon:
		w.say("%s exits: %s", h.name, v.Why)
		h.crash()
		h.destroyed = true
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
	record, err := h.facts().RecordStarted()
	if h.founding = false; err != nil {
		w.say("%s: %s", h.name, err)
		return
	}
	w.say("%s founds cluster %s", h.name, h.record.Cluster.ID)
	first := &entry{index: 1, term: 1, members: []state.Member{{ID: h.record.MemberID, Name: h.name, Address: h.address}}}
	d := h.facts().FirstState()
	c := &cluster{Identity: d.Cluster, started: true, committed: first, versions: []*version{{ClusterState: d}}}
	if len(w.clusters) == 0 {
		w.clusters = append(w.clusters, c)
	} else {
		w.rivals = append(w.rivals, c)
	}
	h.data = &data{cluster: c, id: h.record.MemberID, term: 1, last: first, applied: first, joined: first}
	h.record = record
	w.adopt(h, &d)
	w.runMember(h)
}

func (w *world) join(h *node) {
	s := h.sponsor
	if s.process == nil || !handshakes(h, s) || !w.vouched(s) {
		if w.now >= h.deadline {
			h.sponsor = nil
		}
		return
	}
	h.sponsor = nil
	if m, ok := s.data.applied.member(h.record.MemberID); ok {
		w.checkEmptyStart(h, m)
		w.checkSource(s)
		empty := &entry{}
		h.data = &data{cluster: s.data.cluster, id: m.ID, last: empty, applied: empty, joined: s.data.applied, content: s.data.content, wasWrong: s.data.wrong()}
		w.runMember(h)
	}
}

func (w *world) runMember(h *node) {
	if !h.facts().Superseded() {
		h.staged, h.data.cluster.started = false, true
	}
	h.process, h.phase, h.cold = &process{born: w.now, settings: h.desired.Settings()}, state.Running, false
}

// erase is the last thing that the bootstrap host does.
func (w *world) erase(h *node) {
	if o := w.observeAsUser(h.side); h.data != nil && !h.agentBlocked && o.State.Cluster == h.data.cluster.Identity && plan.RiskOfErasing(o, h.name, h.data.id) == nil {
		w.say("%s erases its data", h.name)
		w.checkErase(h)
		w.tally["bootstrap hosts erased"]++
		h.data = nil
	}
}
