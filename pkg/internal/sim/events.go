package main

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
)

type eventKind struct{ do func(*world, event) }

var run = &eventKind{func(w *world, e event) {
	for i := 0; i <= e.n && w.broken == nil; i++ {
		w.round()
	}
}}

// interruptions leave a round half done, for the next fault to fall into.
var interruptions = []*eventKind{
	{(*world).stopBeforeActing},
	{(*world).stopBeforeActing},
	// A hand-over is short, and would otherwise seldom be hit.
	{func(w *world, e event) {
		for range 30 {
			w.round()
			if slices.ContainsFunc(w.hosts[:], func(h *node) bool { return w.handsOver(h, e.n%2 == 0) }) {
				return
			}
		}
	}},
	// The observation is read in part.
	{func(w *world, e event) {
		if h := w.leader(e.who); h != nil && h.loop.round == nil {
			w.say("%s begins an observation", h.name)
			h.loop.round = w.beginRound(h)
			w.ask(h.loop.round, hostSet(e.n))
		}
	}},
	// The loop outruns the hosts.
	{func(w *world, e event) {
		for range 1 + e.n%4 {
			w.turns()
		}
	}},
}

func (w *world) stopBeforeActing(e event) {
	for range 1 + e.n%8 {
		w.background()
		if h := w.leader(e.who); h != nil && w.decide(h) {
			w.say("%s is about to %s", h.name, h.loop.round.step)
			return
		}
		w.turns()
	}
}

// handsOver reports whether the host's member is drained or, a little earlier, taken off the Endpoints.
func (w *world) handsOver(h *node, early bool) bool {
	if early && w.kube.objects != nil {
		return h.fresh() && h.process.open && !h.desired.Wants(h.name) && indexOf(w.kube.objects.Serving, h.data.id) < 0
	}
	return h.process != nil && h.process.drainedUntil > w.now
}

var apply = &eventKind{func(w *world, e event) {
	if h := w.leader(e.who); h != nil {
		w.apply(h, h.desired.Config, e)
	}
}}

var mend = &eventKind{func(w *world, e event) {
	for _, h := range w.hosts {
		if h.issued != nil && (e.n%2 == 0 || hostSet(e.who).has(h)) {
			w.mend(h)
		}
	}
}}

func (w *world) mend(h *node) {
	if h.exiting {
		h.crash()
	}
	was := h.up
	w.start(h)
	if h.up != was || h.ailments != (ailments{}) {
		w.say("%s is mended", h.name)
	}
	h.ailments = ailments{}
}

var faults = []*eventKind{
	apply,
	onHost("crashes", func(_ *world, h *node, _ event) { h.crash() }),
	onHost("restarts", func(w *world, h *node, _ event) { h.crash(); w.start(h) }),
	onHost("is told to stop", func(w *world, h *node, _ event) {
		if h.exiting = h.awake(); h.exiting && h.process != nil {
			w.stopMember(h)
		}
	}),
	onHost("freezes", func(_ *world, h *node, _ event) { h.frozen = h.up }),
	onHost("falls behind", func(_ *world, h *node, _ event) { h.slow = true }),
	onHost("is cut off", func(_ *world, h *node, _ event) { h.side = 1 }),
	onHost("has its agent port blocked", func(_ *world, h *node, _ event) { h.agentBlocked = true }),
	onHost("has its peer port blocked", func(_ *world, h *node, _ event) { h.peerBlocked = true }),
	onHost("calls an election", func(w *world, h *node, _ event) { w.campaign(h, true) }),
	onHost("gains or loses its kubeconfig", func(_ *world, h *node, _ event) { h.access = !h.access }),
	onHost("wedges, if it is a learner", func(_ *world, h *node, _ event) {
		if h.data != nil {
			h.data.wedged = true
		}
	}),
	onData("loses its disk", func(h *node) { h.data, h.staged = nil, false }),
	onData("is reinstalled", func(h *node) { h.install(h.issued) }),
	onData("is destroyed", func(h *node) { h.install(h.issued); h.destroyed = true }),
	onData("has its data damaged", func(h *node) {
		if h.data != nil {
			h.data.corrupt = true
		}
	}),
	{func(w *world, e event) {
		if h := w.hosts[0]; h.issued != nil && w.survives(h) {
			w.say("%s is destroyed", h.name)
			h.install(h.issued)
			h.destroyed = true
		}
	}},
	{func(w *world, e event) {
		for _, h := range w.hosts {
			if h.side = e.n >> h.index & 1; h.side == 1 && h.up {
				w.say("%s is on the far side of a partition", h.name)
			}
		}
	}},
	{func(w *world, e event) {
		for _, h := range w.hosts {
			if h.fresh() && h.process.open && hostSet(e.n|e.who).has(h) {
				w.say("%s falls behind", h.name)
				h.slow = true
			}
		}
	}},
	// A host is away for less than its lease and its drain, and returns with what it was told before.
	onHost("is cut off for a moment", func(w *world, h *node, e event) {
		h.side = 1
		run.do(w, event{n: 1 + e.n%4})
		w.mend(h)
		w.lose(loss{requests: hostSet(e.n | e.who), repeats: e.n / 4 % 4})
		run.do(w, event{n: e.who / 4 % 4})
	}),
	// A leader is deposed, and goes on with its turn when its successor has been at work.
	{func(w *world, e event) {
		w.stopBeforeActing(e)
		if h := w.leader(e.who); h != nil {
			w.say("%s freezes", h.name)
			h.frozen = true
			run.do(w, event{n: 1 + e.who%12})
			w.mend(h)
		}
	}},
	// Leadership goes to a host whose agent hears from no other.
	onHost("has its agent port blocked across an apply", func(w *world, h *node, e event) {
		h.agentBlocked = true
		apply.do(w, e)
		run.do(w, event{n: e.who % 4})
		w.campaign(h, true)
	}),
	{func(w *world, e event) {
		w.lose(loss{requests: hostSet(e.n), reply: e.who%2 == 0, repeats: e.who / 2 % 8})
	}},
	{func(w *world, _ event) { w.lose(loss{reply: true}) }},
	// The leader dies with an apply half written, and the user tries again with its successor.
	{func(w *world, e event) {
		if h := w.leader(e.who); h != nil {
			w.lose(loss{requests: hostSet(e.n | e.who)})
			w.apply(h, h.desired.Config, e)
			w.say("%s crashes", h.name)
			h.crash()
			run.do(w, event{n: 2})
			apply.do(w, event{who: e.n, n: e.who})
		}
	}},
	// Two users edit the same version.
	{func(w *world, e event) {
		if h := w.leader(e.who); h != nil {
			read := h.desired.Config
			w.apply(h, read, e)
			if h = w.leader(e.n); h != nil {
				w.apply(h, read, event{who: e.n, n: e.who})
			}
		}
	}},
	{func(w *world, e event) {
		if h := w.leader(e.who); h != nil {
			w.release(h)
		}
	}},
	{func(w *world, _ event) {
		w.kube.down = !w.kube.down
		w.say("the Kubernetes API is down: %t", w.kube.down)
	}},
	{func(w *world, _ event) {
		w.say("the published objects are deleted")
		w.kube.objects = nil
	}},
}

func (w *world) lose(l loss) {
	w.say("the network will drop part of the next %d steps", 1+l.repeats)
	w.loss = l
}

// victim favours the hosts that matter most: the leader, the one that it is about to act on, the publisher.
func (w *world) victim(e event) *node {
	if l := w.leader(0); l != nil && e.who%4 == 0 {
		return l
	} else if l != nil && e.who%4 == 1 && l.loop.round != nil {
		if s, ok := l.loop.round.step.(plan.MemberStep); ok && w.host(s.Member().Host) != nil {
			return w.host(s.Member().Host)
		}
	}
	var installed []*node
	for _, h := range w.hosts {
		if e.who%4 == 1 && h.publisher.Assigned != nil {
			return h
		}
		if h.issued != nil {
			installed = append(installed, h)
		}
	}
	return installed[e.who/4%len(installed)]
}

func onHost(what string, do func(*world, *node, event)) *eventKind {
	return &eventKind{func(w *world, e event) {
		h := w.victim(e)
		w.say("%s %s", h.name, what)
		do(w, h, e)
	}}
}

// onData mostly spares the data that the cluster cannot do without, since little can be tested after that.
func onData(what string, do func(*node)) *eventKind {
	return &eventKind{func(w *world, e event) {
		if h := w.victim(e); w.survives(h) || e.n%8 == 0 && !w.setup.mixed {
			w.say("%s %s", h.name, what)
			w.lost |= 1 << h.index
			h.crash()
			do(h)
			if e.n%3 > 0 {
				w.start(h)
			}
		}
	}}
}
