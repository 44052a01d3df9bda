package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A schedule holds every choice of a run, so that leaving an event out changes nothing before it.
type schedule struct {
	setup  setup
	events []event
}

// setup is the install that is attempted.
type setup struct {
	nodes                      int
	onNode, manual, publishing bool
	// access are the hosts that have a kubeconfig, and late those that are off at first.
	access, late hostSet
	// lazy publishers work only while the loop is idle.
	lazy bool
	// upkeep mixes in the events that make maintenance tasks due, and runs the nodes in pods.
	upkeep bool
	// disasters mixes in restores and recoveries.
	disasters bool
	// mixed begins with a stock cluster instead of an install.
	mixed bool
	// byToken sets replicas, and names only that many nodes in the config.
	byToken bool
	named   int
	// compares is set where data can change unnoticed. Elsewhere comparing would only cost time.
	compares bool
	// only, if set, is the one invariant that is checked.
	only invariant
}

// hostSet has a bit for each host.
type hostSet uint8

const everyHost = ^hostSet(0)

func (s hostSet) has(h *node) bool { return s>>h.index&1 == 1 }

// An event is a kind with two numbers, which each kind reads in its own way.
type event struct {
	kind   *eventKind
	who, n int
}

func generate(seed uint64, only invariant) schedule {
	switch {
	case seed >= firstDamageSeed:
		return generateDamage(seed, only)
	case seed >= firstTokenSeed:
		return generateTokens(seed, only)
	case seed >= firstMixedSeed:
		return generateMixed(seed, only)
	}
	r := rand.New(rand.NewPCG(seed, 0))
	s := schedule{setup: setup{
		nodes:      []int{1, 3, 3, 3, 5}[r.IntN(5)],
		onNode:     r.IntN(5) == 0,
		publishing: r.IntN(4) > 0,
		access:     []hostSet{1, 0xff, 0xff, hostSet(r.Uint32())}[r.IntN(4)],
		late:       []hostSet{0, hostSet(r.Uint32() & r.Uint32())}[r.IntN(2)],
		lazy:       r.IntN(2) == 0,
		upkeep:     seed%3 == 0,
		disasters:  seed%5 == 0,
		only:       only,
	}}
	s.setup.manual = !s.setup.onNode && r.IntN(4) == 0

	// A few kinds at a time reach deeper than all at once, which mostly just lose the quorum.
	menu := make([]*eventKind, 2+r.IntN(6))
	for i := range menu {
		menu[i] = faults[r.IntN(len(faults))]
	}
	menu = append(menu, apply, mend)
	add := func(kind *eventKind, limit int) {
		s.events = append(s.events, event{kind, r.IntN(1 << 8), r.IntN(limit)})
	}
	add(run, []int{12, 40}[r.IntN(2)])
	for range 2 + r.IntN(14) {
		if s.setup.upkeep && r.IntN(2) == 0 {
			add(demands[r.IntN(len(demands))], 1<<8)
			add(run, []int{2, 8, 20}[r.IntN(3)])
		}
		if r.IntN(3) == 0 {
			add(interruptions[r.IntN(len(interruptions))], 1<<8)
		}
		add(menu[r.IntN(len(menu))], 1<<8)
		if s.setup.disasters && r.IntN(4) == 0 {
			add(disaster, 1<<8)
		}
		if r.IntN(4) > 0 {
			add(run, []int{3, 8, 20}[r.IntN(3)])
		}
	}
	return s
}

func (s schedule) play(narrate bool) (w *world) {
	w = newWorld(s.setup, narrate)
	defer func() {
		if cause := recover(); cause != nil {
			w.violate(noPanic, "%v", cause)
		}
		for _, cleanup := range w.cleanups {
			cleanup()
		}
	}()
	for _, e := range s.events {
		e.kind.do(w, e)
		w.replicate()
		if w.broken != nil {
			return w
		}
	}
	w.calm()
	return w
}

// shrink drops and shortens events for as long as the same invariant breaks.
func (s schedule) shrink() schedule {
	want := s.play(false).broken.invariant
	try := func(events []event) bool {
		broken := schedule{s.setup, events}.play(false).broken
		if broken == nil || broken.invariant != want {
			return false
		}
		s.events = events
		return true
	}
	for shrunk := true; shrunk; {
		shrunk = false
		for i := len(s.events) - 1; i >= 0; i-- {
			if try(slices.Delete(slices.Clone(s.events), i, i+1)) {
				shrunk = true
				continue
			}
			for s.events[i].kind == run && s.events[i].n > 0 {
				shorter := slices.Clone(s.events)
				shorter[i].n--
				if !try(shorter) {
					break
				}
				shrunk = true
			}
		}
	}
	return s
}

func (s setup) String() string {
	return fmt.Sprintf("%d nodes; founded on a node: %t; manual removal: %t; publishing: %t", s.nodes, s.onNode, s.manual, s.publishing)
}
