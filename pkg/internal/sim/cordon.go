package main

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// lock is what a cordon has promised: that its host can be switched off, from one time until another.
type lock struct {
	host         *node
	since, until time.Duration
}

func (w *world) lockHolder() *node {
	if w.now < w.lock.until {
		return w.lock.host
	}
	return nil
}

// cordons has a script run "cordon". It may be killed between the grant and the end of the drain.
var cordons = onLeader("a script runs cordon", func(w *world, l *node, e event) {
	h, ttl, began := w.victim(event{who: e.n}), []time.Duration{15 * time.Second, time.Hour}[e.who%2], w.now
	w.say("    for %s, with a TTL of %s", h.name, ttl)
	// A renewal may shorten the promise, whether or not it is confirmed.
	if w.lock.host == h {
		w.lock.until = min(w.lock.until, began+ttl)
	}
	if !w.change(l, change.Of(change.Cordon{Host: h.name, TTL: ttl})) {
		return
	}
	for range e.who / 2 % 8 {
		if c := status.Of(w.observeAsUser(0)).Cordon; c != nil && c.Host == h.name && c.Ready && w.now < began+ttl {
			w.say("%s can be switched off", h.name)
			w.checkCanBeSwitchedOff(h)
			w.lock = lock{h, w.now, began + ttl}
			w.tally["cordons ready"]++
			return
		}
		w.round()
	}
	w.tally["cordons killed"]++
})

var uncordons = onLeader("a script runs uncordon", func(w *world, l *node, _ event) {
	if c := l.desired.Cordon; c != nil {
		w.uncordon(l, w.host(c.Host))
	}
})

func (w *world) uncordon(l, h *node) {
	if w.lock.host == h {
		w.lock = lock{}
	}
	w.change(l, change.Of(change.Uncordon(h.name)))
}

// uncordonWithoutLeader is the cure that a refused restore or recovery names.
func (w *world) uncordonWithoutLeader(c state.Cordon) {
	w.say("the user uncordons %s without a leader", c.Host)
	h := w.host(c.Host)
	if w.lock.host == h {
		w.lock = lock{}
	}
	h.record.Uncordoned = c
}

// checkRestoreKeepsLock is for a restore that begins on that host, and goes by d.
func (w *world) checkRestoreKeepsLock(d state.ClusterState, first *node) {
	switch holder := w.lockHolder(); {
	case holder == nil:
	case d.Cordon == nil || d.Cordon.Host != holder.name || d.Cordon.Until.Before(epoch.Add(w.lock.until)):
		// No host that answers has heard of it. docs/design/reliability.md lists that as a limit.
		w.lock = lock{}
	case holder == first:
		w.violate(quorumKept, "%s may be switched off, and is to be the only voter", first.name)
	default:
		w.tally["cordons restored"]++
	}
}

// reboots switches the cordoned host off. It may stay off for longer than its TTL.
var reboots = &eventKind{func(w *world, e event) {
	if h := w.lockHolder(); h != nil {
		w.say("%s is switched off", h.name)
		w.tally["reboots"]++
		h.crash()
		if e.n%2 == 0 {
			run.do(w, event{n: e.who % 16})
			w.mend(h)
		}
	}
}}

func (w *world) checkCanBeSwitchedOff(h *node) {
	if w.foundedTwice() {
		return
	}
	if other := w.lockHolder(); other != nil && other != h {
		w.violate(oneAtATime, "%s and %s may both be switched off", h.name, other.name)
	}
	members := w.latest().committed
	if h.data == nil || !members.votes(h.data.id) {
		return
	}
	serving, voters := members.countVoters(func(m state.Member) bool {
		other := w.hostAt(m.Address)
		return other != h && other.runs(m.ID) && other.fresh() && other.process.open
	})
	switch {
	case h.process != nil && (h.process.open || h.leads()):
		w.violate(noLostRequest, "%s may be switched off while it leads or has its client port open", h.name)
	case serving < voters-1:
		w.violate(oneAtATime, "%s may be switched off while another voter is out of service", h.name)
	case spare(serving, voters) < 0:
		w.violate(quorumKept, "%s may be switched off, which leaves %d of %d voters", h.name, serving, voters)
	}
}

// respectLock is for a step that takes a member out of service.
func (v verdict) respectLock() {
	holder := v.lockHolder()
	if holder == nil || !v.current() || v.began < v.lock.since {
		return
	}
	if i := slices.IndexFunc(v.view.members, func(m state.Member) bool { return v.hostAt(m.Address) == holder }); i >= 0 && !v.passedOver(v.view.members[i]) {
		v.violate(oneAtATime, "%s, while %s may be switched off", v.step, holder.name)
	}
}
