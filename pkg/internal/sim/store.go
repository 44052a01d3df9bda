package main

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	firstQuota = 1000 * api.MiB
	// heardAfter is how long it takes until every watcher has been told of a revision.
	heardAfter                          = 12 * time.Second
	compactTime, defragTime, defragRest = time.Second, 3 * time.Second, 5 * time.Minute
)

// store is the database once an entry is applied. Entries share one until it changes.
type store struct {
	live, history api.Size
	// earlier is a revision that watchers had heard of when the newest was written.
	revision, earlier, compacted int64
	writtenAt, compactedAt       time.Duration
	// full is the member that has raised NOSPACE.
	full api.ID
	// turn is the value of state.TurnKey, and raised means that the cluster's version is beyond stock etcd.
	turn   string
	raised bool
}

func (s store) inUse() api.Size { return s.live + s.history }

func (s store) recent(now time.Duration) int64 {
	if now-s.writtenAt >= heardAfter {
		return s.revision
	}
	return s.earlier
}

func (e *entry) db() store {
	if e.store == nil {
		return store{}
	}
	return *e.store
}

// size is the file's, which only a defragmentation makes smaller.
func (d *data) size() api.Size {
	d.file = max(d.file, d.applied.db().inUse())
	return d.file
}

func (w *world) propose(l *node, change func(*store)) {
	s := l.data.last.db()
	change(&s)
	l.data.append(nil)
	l.data.last.store = &s
	w.replicate()
	for _, h := range w.hosts {
		if h.data != nil {
			h.data.size()
		}
	}
}

// write has clients add live data and history, until the leader's quota is reached.
func (w *world) write(l *node, live, history api.Size) {
	w.propose(l, func(s *store) {
		if s.full != 0 {
			return
		}
		room := max(l.process.settings.Quota-s.inUse(), 0)
		if live+history >= room {
			w.say("%s raises NOSPACE", l.name)
			s.full, live = l.data.id, min(live, room)
			history = room - live
		}
		s.live, s.history = s.live+live, s.history+history
		s.earlier, s.revision, s.writtenAt = s.recent(w.now), s.revision+15_000, w.now
	})
}

// writable is false while kube-apiserver's writes fail.
func (w *world) writable() bool {
	return len(w.clusters) == 0 || w.latest().committed.db().full == 0
}

func (w *world) reportStore(h *node, m *state.MemberReport) {
	s, p := h.data.applied.db(), h.process
	if p.defrag.DoneUnderAlarm = p.defrag.DoneUnderAlarm && s.full != 0; w.now-p.defragBegan > defragRest {
		p.defrag.DoneRecently = false
	}
	m.Size, m.InUse, m.Settings = h.data.size(), s.inUse(), p.settings
	m.Store = state.Store{
		Revision: s.revision, Recent: s.recent(w.now), Compacted: s.compacted, CompactedAgo: w.now - s.compactedAt,
		Compacting: s.compacted > 0 && w.now-s.compactedAt < compactTime, DiskFree: 100 * api.GiB, Defrag: p.defrag,
	}
	if w.now < p.streamsUntil {
		m.Store.Streams = 1
	}
	if s.full != 0 {
		m.Store.Alarms = []state.Alarm{{Member: s.full, Kind: state.NoSpace}}
	}
}

// asLeader is a step that the leader's own member proposes.
func (w *world) asLeader(t *round, change func(*store)) error {
	if !t.by.leads() || t.by.data.term != t.fence.Term {
		return errDeposed
	}
	w.judge(t)
	w.propose(t.by, change)
	return nil
}

func (w *world) compact(to int64) func(*store) {
	return func(s *store) {
		if to > s.compacted && to <= s.revision {
			s.history = s.history * api.Size(s.revision-to) / api.Size(s.revision-s.compacted)
			s.compacted, s.compactedAt = to, w.now
		}
	}
}

func (w *world) defragment(t *round, h *node, serial uint64) error {
	p := h.process
	_, others := h.data.applied.countVoters(func(state.Member) bool { return true })
	if h.data.applied.votes(h.data.id) {
		others--
	}
	switch {
	case p.defrag.Running:
		return fail.NotYet.Errorf("the member is busy")
	case p.open && others > 0:
		return errUnfit
	}
	w.judge(t)
	p.defrag.Running, p.defragBegan, p.defragFor = true, w.now, serial
	return nil
}

// blocked is a member whose defragmentation has taken the database's lock, a moment after it began.
func (w *world) blocked(p *process) bool { return p.defrag.Running && w.now-p.defragBegan > 2*stepTime }

func (w *world) finishDefrag(h *node) {
	if p := h.process; p != nil && p.defrag.Running && w.now-p.defragBegan >= defragTime {
		w.say("%s is defragmented", h.name)
		h.data.file = 0
		p.defrag, p.drainedUntil = state.DefragState{Served: p.defragFor, DoneUnderAlarm: true, DoneRecently: true}, 0
	}
}
