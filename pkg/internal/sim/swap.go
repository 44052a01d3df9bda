package main

import (
	"errors"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file models the command that swaps one host's member between stock etcd and ours, in either direction.

// swapPatience is how long the command waits for its member to serve.
const swapPatience = 8 * time.Second

// programs is what a swap changes on a host's disks.
type programs struct {
	// stock means that the data lies where stock etcd looks for it, and that no agent runs.
	stock bool
	// disabled keeps both programs stopped, across reboots.
	disabled bool
	// swapping is the journal.
	swapping bool
}

// A swapStep names what the command does next. It can be killed before any of them.
type swapStep string

const (
	readCluster  swapStep = "read the cluster"
	takeTurn     swapStep = "take the turn"
	confirmEject swapStep = "confirm the ejection"
	writeJournal swapStep = "write the journal"
	checkAgain   swapStep = "check again"
	stopProgram  swapStep = "stop the program"
	moveData     swapStep = "move the data"
	startProgram swapStep = "start the program"
	runTrial     swapStep = "end the trial"
	clearJournal swapStep = "clear the journal"
	releaseTurn  swapStep = "release the turn"
	exit         swapStep = ""
)

var swapSteps = []swapStep{
	readCluster, takeTurn, confirmEject, writeJournal, checkAgain, stopProgram, moveData, startProgram, runTrial, clearJournal, releaseTurn,
}

// swap is the memory of a running command.
type swap struct {
	toStock bool
	next    swapStep
	// seen is the turn as it was read.
	seen     string
	deadline time.Duration
	// back is set once the trial has failed.
	back bool

	// doomed fails the trial whatever the member does, and killAt is the step that the command does not live to take.
	doomed bool
	killAt swapStep
	// endangers is the truth at the second check, which only the invariants read.
	endangers bool
}

func (w *world) hasMember(h *node) bool {
	return h.data != nil && indexOf(w.latest().committed.members, h.data.id) >= 0
}

// beginSwap runs the command, unless it runs already. The journal says how much of it is left to do.
func (w *world) beginSwap(h *node, s swap) {
	if h.swap != nil || !w.hasMember(h) {
		return
	}
	switch arrived := h.stock == s.toStock; {
	case arrived && h.swapping:
		s.next = startProgram
	case arrived:
		// A command that was killed just after it took the turn, or just before it released it, has left no journal.
		s.next = releaseTurn
	case h.swapping && !h.up:
		s.next = stopProgram
	case h.swapping && !answers(h, h):
		s.next = checkAgain
	default:
		s.next = readCluster
	}
	w.say("the user swaps the member of %s; to stock etcd: %t", h.name, s.toStock)
	h.swap = &s
}

// advanceSwap takes one step of the host's command.
func (w *world) advanceSwap(h *node) {
	s := h.swap
	if s == nil || h.frozen {
		return
	}
	if !w.hasMember(h) {
		h.swap = nil
		return
	}
	if s.next == s.killAt {
		w.say("the swap on %s is killed before it can %s", h.name, s.next)
		w.tally["swaps killed before they "+string(s.next)]++
		h.swap = nil
		return
	}
	next, err := w.takeSwapStep(h, s)
	if err != nil {
		w.say("the swap on %s cannot %s: %s", h.name, s.next, err)
	} else if next != s.next {
		w.say("the swap on %s: %s", h.name, s.next)
	}
	if next != s.next {
		s.next, s.deadline = next, w.now+swapPatience
	}
	if next == exit {
		h.swap = nil
	}
	w.replicate()
}

var errNotServing = errors.New("its member does not serve")

func (w *world) takeSwapStep(h *node, s *swap) (next swapStep, err error) {
	switch s.next {
	case readCluster:
		if s.seen, err = w.riskOfSwapping(h); err != nil {
			return exit, err
		}
		return takeTurn, nil
	case takeTurn:
		if !w.swapTurn(h, s.seen, h.name) {
			return exit, errTimeout
		}
		return confirmEject, nil
	case confirmEject:
		if s.toStock && !h.swapping && w.stockMember() == nil && !w.confirmEjection(h) {
			return releaseTurn, errors.New("not every member has heard of it")
		}
		return writeJournal, nil
	case writeJournal:
		h.swapping = true
		return checkAgain, nil
	case checkAgain:
		if _, err := w.riskOfSwapping(h); err != nil && h.up {
			return clearJournal, err
		}
		s.endangers = w.endangers(h)
		return stopProgram, nil
	case stopProgram:
		w.checkSwapStop(h, s)
		if heir := w.memberHost(func(o *node, _ api.ID) bool { return o != h && answers(h, o) }); h.leads() && heir != nil {
			w.campaign(heir, true)
		}
		h.crash()
		h.swap, h.disabled = s, true
		return moveData, nil
	case moveData:
		h.stock = !h.stock
		return startProgram, nil
	case startProgram:
		h.disabled = false
		if w.start(h); s.back {
			return clearJournal, nil
		}
		return runTrial, nil
	case runTrial:
		if answers(h, h) && !s.doomed {
			w.tally["trials passed"]++
			return clearJournal, nil
		}
		if s.back = w.now >= s.deadline; s.back {
			w.tally["trials failed"]++
			return stopProgram, errNotServing
		}
	case clearJournal:
		// The journal goes before the turn. A rerun that finds one acts without asking for the turn, and may fail its trial.
		if answers(h, h) {
			if h.swapping = false; h.stock {
				h.desired, h.record = h.issued, state.Record{}
			}
			return releaseTurn, nil
		}
		if w.now >= s.deadline {
			return exit, errNotServing
		}
	case releaseTurn:
		w.swapTurn(h, h.name, "")
		return exit, nil
	}
	return s.next, nil
}

// answers reports whether a command on one host gets a linearizable read from the member on the other.
func answers(from, to *node) bool {
	return from.side == to.side && to.awake() && to.fresh() && to.process.open
}

// leaderFor returns the leader, if a command on the host reaches a member that follows it.
func (w *world) leaderFor(h *node) *node {
	if slices.ContainsFunc(w.hosts[:], func(o *node) bool { return answers(h, o) }) {
		return w.raftLeader()
	}
	return nil
}

// riskOfSwapping reads the members and the turn, and asks the real check. Without a quorum it goes by the members
// that the host last knew, or a lone member that cannot go back after its trial could never go forward either.
func (w *world) riskOfSwapping(h *node) (turn string, err error) {
	view := h.data.applied
	if l := w.leaderFor(h); l != nil {
		view = l.data.applied
	}
	var peers []plan.Peer
	for _, m := range view.members {
		p := plan.Peer{Name: m.Name, Learner: m.Learner}
		if o := w.hostAt(m.Address); !o.runs(m.ID) || !answers(h, o) {
			p.Problem = "it does not answer"
		}
		peers = append(peers, p)
	}
	turn = view.db().turn
	return turn, plan.RiskOfSwapping(h.name, turn, peers)
}

// swapTurn is a compare-and-swap of state.TurnKey.
func (w *world) swapTurn(h *node, from, to string) bool {
	l := w.leaderFor(h)
	if l == nil || l.data.last.db().turn != from {
		return false
	}
	w.propose(l, func(s *store) { s.turn = to })
	return true
}

// confirmEjection comes before the first member goes to stock etcd, even if that only undoes an adoption, and while the host has the turn.
// Otherwise a leader may just have decided to end the migration, which shuts stock peers out. So does a member that has missed the change.
func (w *world) confirmEjection(h *node) bool {
	l := w.leaderFor(h)
	behind := func(o *node, _ api.ID) bool {
		c := w.latest()
		return !calls(h, o) || !o.ejecting() || c.versions[c.inForce].Newer(*o.desired)
	}
	if l == nil || !w.change(l, state.Change{EjectTo: stockVersion}) || w.raftLeader() != l || w.memberHost(behind) != nil {
		return false
	}
	w.propose(l, func(s *store) { s.raised = false })
	return true
}
