package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const electionTimeout = time.Second

// entry is a log, by its last entry. Logs share their common part.
type entry struct {
	prev        *entry
	index, term uint64
	// members is the membership once this entry is applied, and changed is where it was set.
	members []state.Member
	changed uint64
	store   *store
}

func (e *entry) extends(other *entry) bool {
	for e != nil && e.index > other.index {
		e = e.prev
	}
	return e == other
}

func (e *entry) member(id api.ID) (state.Member, bool) {
	for _, m := range e.members {
		if m.ID == id {
			return m, true
		}
	}
	return state.Member{}, false
}

func (e *entry) votes(id api.ID) bool {
	m, ok := e.member(id)
	return ok && !m.Learner
}

func (e *entry) countVoters(counts func(state.Member) bool) (n, voters int) {
	for _, m := range e.members {
		if !m.Learner {
			voters++
			if counts(m) {
				n++
			}
		}
	}
	return n, voters
}

func (e *entry) hasMajority(counts func(state.Member) bool) bool {
	n, voters := e.countVoters(counts)
	return 2*n > voters
}

// data is a data directory.
type data struct {
	cluster       *cluster
	id            api.ID
	term          uint64
	last, applied *entry
	// due is committed, and waits for a slow member to apply it.
	due *entry
	// joined is an entry that has the member, after which its absence means removal.
	joined  *entry
	corrupt bool
	// content stands for all its values, and wasWrong is set once that has differed from the cluster's.
	content  int
	wasWrong bool
	// wedged data keeps a learner from ever catching up.
	wedged bool
	file   api.Size
}

// append adds a client's write, or with members a change of the membership.
func (d *data) append(members []state.Member) {
	e := &entry{prev: d.last, index: d.last.index + 1, term: d.term, members: d.last.members, changed: d.last.changed, store: d.last.store}
	if members != nil {
		e.members, e.changed = members, e.index
	}
	d.last = e
}

// process is a running member.
type process struct {
	born   time.Duration
	leader api.ID
	leads  bool
	// heardAt is when it last heard from a leader or, if it leads, from a majority.
	heardAt time.Duration
	fresh   bool
	freshAt time.Duration
	// checked means that its data has been vouched for since it started.
	checked    bool
	comparison *state.Comparison
	// open is its client port.
	open         bool
	drainedUntil time.Duration

	settings                  state.Settings
	defrag                    state.DefragState
	defragFor                 uint64
	defragBegan, streamsUntil time.Duration
}

// connected needs only one of the two at the address that the other knows: either may dial.
func connected(a, b *node) bool {
	if a.process == nil || b.process == nil || a.data.cluster != b.data.cluster || !a.awake() || !handshakes(a, b) {
		return false
	}
	finds := func(a, b *node) bool {
		m, known := a.data.applied.member(b.data.id)
		return !known || m.Address == b.address
	}
	return a == b || finds(a, b) || finds(b, a)
}

// peer returns the host that runs the member, if h is connected to it.
func (w *world) peer(h *node, m state.Member) *node {
	if p := w.hostAt(m.Address); p.runs(m.ID) && connected(h, p) {
		return p
	}
	return nil
}

// replicate is what raft does without waiting for a timer.
func (w *world) replicate() {
	for _, h := range w.hosts {
		if h.process != nil {
			h.process.fresh = false
			if d := h.data; d.due != nil && d.due.index > d.applied.index && !h.slow {
				d.applied = d.due
			}
		}
	}
	for _, h := range w.hosts {
		for h.leads() && h.awake() && w.lead(h) {
			continue
		}
	}
}

// lead reports whether it applied a new membership, under which the majority must be counted again.
func (w *world) lead(l *node) bool {
	view := l.data.applied
	followers := make([]*node, 0, maxHosts)
	for _, m := range view.members {
		f := w.peer(l, m)
		if f == nil {
			continue
		}
		if f.data.term > l.data.term {
			l.data.term, l.process.leads, l.process.leader = f.data.term, false, 0
			return false
		}
		if f != l {
			f.data.term, f.process.leads, f.process.leader, f.process.heardAt = l.data.term, false, l.data.id, w.now
		}
		f.data.last = l.data.last
		followers = append(followers, f)
	}
	quorum := view.hasMajority(func(m state.Member) bool { return slices.Contains(followers, w.hostAt(m.Address)) })
	if quorum {
		w.checkCommit(l)
		l.data.applied, l.data.cluster.committed, l.process.heardAt = l.data.last, l.data.last, w.now
	}
	again := l.data.applied.changed != view.changed
	for _, f := range followers {
		// A slow member stores entries and votes, but does not get round to applying them.
		if f.slow && f != l {
			f.data.due = l.data.applied
			continue
		}
		if f.data.wedged && !l.data.applied.votes(f.data.id) {
			continue
		}
		if l.data.applied.index > f.data.applied.index {
			f.data.applied = l.data.applied
		}
		if quorum && !again && !w.blocked(f.process) {
			f.process.fresh, f.process.freshAt = true, w.now
		}
	}
	return again
}

// tickRaft runs the timers, a client's write, and each member's announcement of its name.
func (w *world) tickRaft() {
	w.replicate()
	for _, h := range w.hosts {
		if h.process != nil && h.awake() && w.now-h.process.heardAt >= electionTimeout {
			h.process.leads, h.process.leader = false, 0
		}
	}
	for i := range w.hosts {
		if h := w.hosts[(i+w.rounds)%maxHosts]; h.process != nil && h.process.leader == 0 {
			w.campaign(h, false)
		}
	}
	for _, l := range w.hosts {
		if !l.leads() || !l.process.fresh {
			continue
		}
		var members []state.Member
		for i, m := range l.data.last.members {
			p := w.peer(l, m)
			if p == nil {
				continue
			}
			if m.Name == "" && p.process.fresh {
				if members == nil {
					members = slices.Clone(l.data.last.members)
				}
				members[i].Name = p.name
			}
		}
		l.data.append(members)
	}
	w.replicate()
	for i, a := range w.hosts {
		for j, b := range w.hosts[:i] {
			if !connected(a, b) {
				w.cutAt[i][j], w.cutAt[j][i] = w.now, w.now
			}
		}
	}
}

// campaign has raft's pre-vote: a loser disturbs nobody. Only a forced one unseats a leader that is heard.
func (w *world) campaign(c *node, forced bool) bool {
	if c.process == nil || !c.awake() || !c.data.applied.votes(c.data.id) || c.slow {
		return false
	}
	var backers []*node
	term := c.data.term
	won := c.data.applied.hasMajority(func(m state.Member) bool {
		v := w.peer(c, m)
		if v == nil || !forced && v.process.leader != 0 ||
			cmp.Or(cmp.Compare(v.data.last.term, c.data.last.term), cmp.Compare(v.data.last.index, c.data.last.index)) > 0 {
			return false
		}
		backers, term = append(backers, v), max(term, v.data.term)
		return true
	})
	if !won {
		return false
	}
	for _, v := range backers {
		v.data.term, v.process.leads, v.process.leader, v.process.heardAt = term+1, v == c, c.data.id, w.now
	}
	w.say("%s leads in term %d", c.name, c.data.term)
	c.data.append(nil)
	w.replicate()
	return true
}
