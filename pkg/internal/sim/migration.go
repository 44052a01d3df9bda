package main

import (
	"math/rand/v2"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file has the schedules that begin with a stock cluster, and what their user does.

// firstMixedSeed begins a range of its own, so that every lower seed keeps its schedule.
const firstMixedSeed = 1_000_000_001

func generateMixed(seed uint64, only invariant) schedule {
	r := rand.New(rand.NewPCG(seed, 0))
	s := schedule{setup: setup{
		nodes: []int{1, 3, 3, 3, 5}[r.IntN(5)], mixed: true, onNode: true, access: everyHost, upkeep: seed%3 == 0, only: only,
	}}
	menu := []*eventKind{apply, mend, mend}
	for range 1 + r.IntN(5) {
		menu = append(menu, faults[r.IntN(len(faults))])
	}
	add := func(limit int, kinds ...*eventKind) {
		s.events = append(s.events, event{kinds[r.IntN(len(kinds))], r.IntN(1 << 8), r.IntN(limit)})
	}
	add(4, run)
	for range 3 + r.IntN(16) {
		add(1<<8, moves...)
		add([]int{3, 8, 16}[r.IntN(3)], run)
		if s.setup.upkeep && r.IntN(3) == 0 {
			add(1<<8, demands...)
		}
		if r.IntN(4) == 0 {
			add(1<<8, interruptions...)
		}
		if r.IntN(2) == 0 {
			add(1<<8, menu...)
		}
	}
	return s
}

// moves are what the user of a mixed schedule does.
var moves = []*eventKind{
	// The user gets on with it, so that later events meet a migration that is nearly or wholly done.
	{(*world).persevere},
	{(*world).persevere},
	{func(w *world, e event) { w.swapAs(w.nextToSwap(e.who), e) }},
	{func(w *world, e event) { w.swapAs(w.victim(e), e) }},
	// Commands run on several hosts at once, and get ahead of each other.
	{func(w *world, e event) {
		for i, h := range w.hosts {
			if hostSet(e.n | e.who).has(h) {
				w.swapAs(h, event{n: e.n * i, who: e.who})
				for range e.who >> i % 4 {
					w.advanceSwap(h)
				}
			}
		}
	}},
	// A whole swap falls between two parts of the leader's turn.
	{func(w *world, e event) {
		h, l := w.nextToSwap(e.who), w.leader(e.who)
		if h == nil || l == nil || l.loop.round != nil {
			return
		}
		w.say("%s begins an observation", l.name)
		l.loop.round = w.beginRound(l)
		w.ask(l.loop.round, ^(1 << h.index))
		w.swapAs(h, e)
		for range len(swapSteps) + 1 {
			w.background()
		}
	}},
	{func(w *world, _ event) {
		w.toStock = !w.toStock
		w.say("the user wants stock etcd: %t", w.toStock)
	}},
	onLeader("the user begins an ejection", func(w *world, l *node, _ event) {
		w.toStock = w.beginEjection(l) || w.toStock
	}),
	onLeader("the user cancels the ejection", func(w *world, l *node, _ event) { w.cancelEjection(l) }),
}

func (w *world) persevere(e event) {
	for range 1 + e.n%64 {
		w.operateMigration(e.who)
		w.round()
	}
}

// swapAs runs the command. A quarter of the trials fail, and about half of the commands are killed.
func (w *world) swapAs(h *node, e event) {
	if h == nil {
		return
	}
	s := swap{toStock: w.direction(h), doomed: e.who/8%4 == 0}
	if i := e.n % (2 * len(swapSteps)); i < len(swapSteps) {
		s.killAt = swapSteps[i]
	}
	w.beginSwap(h, s)
}

// beginEjection is the step with the admin bundle, which ends by downgrading the data.
func (w *world) beginEjection(l *node) (begun bool) {
	begun = w.change(l, change.Of(change.Eject(stockVersion)))
	if begun && w.raftLeader() == l {
		w.propose(l, func(s *store) { s.raised = false })
	}
	return begun
}

func (w *world) cancelEjection(l *node) {
	if was := l.ejecting(); w.change(l, change.Of(change.CancelEject{})) && was {
		w.tally["ejections cancelled"]++
		w.toStock = false
	}
}

// ejected reports whether an ejection was ever begun. Unlike an adoption, it cannot be turned round once a node has acted on it.
func (w *world) ejected() bool {
	return slices.ContainsFunc(w.latest().versions, func(v *version) bool { return v.Migration != nil && v.Migration.Eject })
}

func (w *world) endsStock() bool { return w.toStock || w.stockMember() != nil && w.ejected() }

func (w *world) direction(h *node) (toStock bool) { return w.endsStock() || h.swapping && w.ejected() }

func (w *world) midSwap(h *node) bool { return h.swapping || h.name == w.latest().committed.db().turn }

// nextToSwap returns the host that has the turn or else, with n to pick, one that is still to be swapped.
func (w *world) nextToSwap(n int) *node {
	committed := w.latest().committed
	if h := w.memberHost(func(h *node, _ api.ID) bool { return w.midSwap(h) }); h != nil {
		return h
	}
	for i := range committed.members {
		if h := w.hostAt(committed.members[(i+n)%len(committed.members)].Address); h.stock != w.endsStock() {
			return h
		}
	}
	return nil
}

// operateMigration is a user who does one thing at a time, and what the messages say.
func (w *world) operateMigration(n int) {
	if slices.ContainsFunc(w.hosts[:], func(h *node) bool { return h.swap != nil }) {
		return
	}
	d, mixed := w.newest(), w.stockMember() != nil
	migrating := d != nil && d.Migration != nil
	// The ejection is refused until the root is replaced, which is not modelled.
	if d != nil && !migrating && !mixed && slices.ContainsFunc(d.Hosts, func(e state.Enrolment) bool { return e.IssuerGeneration > 1 }) {
		w.toStock = false
	}
	if lost := w.memberHost(func(h *node, id api.ID) bool { return !h.holds(id) }); lost != nil && (mixed || migrating) {
		w.removeByHand(lost)
	}
	ejecting := migrating && d.Migration.Eject
	ready := ejecting && !w.latest().committed.db().raised
	switch h, l := w.nextToSwap(n), w.leader(n); {
	case h != nil && w.endsStock() && !mixed && !w.midSwap(h) && !ready:
		if l != nil && (migrating || w.lack(d) == "") {
			w.beginEjection(l)
		}
	case h != nil && (mixed || ejecting || w.midSwap(h) || d != nil && w.lack(d) == ""):
		w.beginSwap(h, swap{toStock: w.direction(h)})
	case ejecting && l != nil && !w.endsStock():
		w.cancelEjection(l)
	}
}

// removeByHand is "etcdctl member remove", after which the user sets the host up anew.
func (w *world) removeByHand(h *node) {
	l := w.raftLeader()
	if l == nil {
		return
	}
	members := slices.Clone(l.data.last.members)
	gone := members[slices.IndexFunc(members, func(m state.Member) bool { return w.hostAt(m.Address) == h })]
	if members, err := w.remove(gone.ID)(l, members); err == nil {
		w.say("the user removes the member of %s", h.name)
		w.tally["members removed by hand"]++
		l.data.append(members)
		w.replicate()
		h.install(h.issued)
		w.start(h)
	}
}

// calmMixed is calm for a mixed schedule, whose faults spare the data that the quorum needs.
func (w *world) calmMixed() {
	var lack string
	for round := 0; round < maxCalmRounds && w.broken == nil; round++ {
		// A learner can still lose its disk just as it is promoted. The other schedules cover the recovery from that.
		w.round()
		if round == maxCalmRounds-1 && w.stockMember() == nil && !w.survives(nil) {
			w.tally["schedules beyond repair"]++
			return
		}
		w.operateMigration(round)
		if w.stockMember() == nil && w.newest() != nil {
			w.operate(w.newest(), false)
		}
		if lack = w.lackOfMigration(); lack == "" && w.idle {
			w.tally["schedules converged"]++
			switch {
			case !w.endsStock():
				w.tally["schedules that end adopted"]++
			case w.ejected():
				w.tally["schedules that end ejected"]++
			case w.tally["trials passed"] > 0:
				w.tally["schedules that undo an adoption"]++
			}
			return
		}
	}
	w.violate(converges, "%s", lack)
}
