package main

import (
	"context"
	"errors"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap/steps"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file models what the steps of a swap act on: the host's two programs, and the members as a client sees them.

// programs is what a swap changes on a host's disks.
type programs struct {
	// stock means that the data lies where stock etcd looks for it, and that no agent runs.
	stock bool
	// disabled keeps both programs stopped, across reboots.
	disabled bool
	// swapping is the journal.
	swapping bool
}

func runnerOf(stock bool) state.Runner {
	if stock {
		return state.RunnerStock
	}
	return state.RunnerEtcdpivot
}

func (p programs) journal() state.Runner {
	if p.swapping {
		return state.RunnerSwapping
	}
	return runnerOf(p.stock)
}

var errNoAnswer, errNoQuorum = errors.New("it does not answer"), errors.New("no member answers with a quorum")

// swapHost is the steps.Host.
type swapHost struct{ *swap }

func (s swapHost) Program(runner state.Runner) steps.Program { return swapProgram{s.swap, runner} }

func (s swapHost) Record(runner state.Runner) error {
	s.h.swapping = runner == state.RunnerSwapping
	if runner == state.RunnerStock {
		// The command goes on to take etcdpivot off the host.
		s.h.desired, s.h.record = s.h.issued, state.Record{}
	}
	return nil
}

func (s swapHost) MoveData(_ context.Context, _, to state.Runner) error {
	if to != runnerOf(s.h.stock) && s.h.up {
		s.w.violate(dataKept, "a swap moves the data of %s while its member may run", s.h.name)
	}
	s.h.stock = to == state.RunnerStock
	return nil
}

func (swapHost) AgentsProblem(context.Context) string               { return "" }
func (swapHost) StopAPIServer(context.Context) error                { return nil }
func (swapHost) StartAPIServer(context.Context, state.Runner) error { return nil }
func (swapHost) TidyUp(context.Context, state.Runner)               {}

// swapProgram is the steps.Program. Of a host's two, only the one that has the data can run.
type swapProgram struct {
	*swap
	runner state.Runner
}

func (p swapProgram) String() string               { return string(p.runner) }
func (p swapProgram) hasData() bool                { return p.runner == runnerOf(p.h.stock) }
func (p swapProgram) onTrial() bool                { return p.runner == runnerOf(p.toStock) }
func (p swapProgram) Running(context.Context) bool { return p.hasData() && p.h.up }

func (p swapProgram) Serves(context.Context) error {
	if !p.hasData() || !answers(p.h, p.h) || p.doomed && p.onTrial() {
		return errNoAnswer
	}
	return nil
}

func (p swapProgram) Stop(context.Context) error {
	p.back = p.onTrial()
	if p.hasData() {
		p.w.checkSwapStop(p.h, p.swap)
		p.h.crash()
		p.h.swap, p.h.disabled = p.swap, true
	}
	return nil
}

func (p swapProgram) Start(context.Context) error {
	p.h.disabled = false
	p.w.start(p.h)
	return nil
}

// answers reports whether a command on one host gets a linearizable read from the member on the other.
func answers(from, to *node) bool {
	return from.side == to.side && to.awake() && to.fresh() && to.process.open
}

// swapCluster is the steps.Cluster.
type swapCluster struct{ *swap }

// leader returns the leader, if the command reaches a member that follows it.
func (c swapCluster) leader() *node {
	if slices.ContainsFunc(c.w.hosts[:], func(o *node) bool { return answers(c.h, o) }) {
		return c.w.raftLeader()
	}
	return nil
}

func (c swapCluster) Read(context.Context) (steps.View, error) {
	l := c.leader()
	if l == nil {
		return steps.View{}, errNoQuorum
	}
	c.seen = l.data.applied.db().turn
	view := steps.View{Leader: l.data.id, Turn: c.seen}
	for _, m := range l.data.applied.members {
		member := steps.Member{Member: m}
		if o := c.w.hostAt(m.Address); o.runs(m.ID) && answers(c.h, o) {
			member.Ours = !o.stock
		} else {
			member.Problem = errNoAnswer.Error()
		}
		view.Members = append(view.Members, member)
	}
	return view, nil
}

func (c swapCluster) TakeTurn(context.Context) error    { return c.passTurn(c.seen, c.h.name) }
func (c swapCluster) ReleaseTurn(context.Context) error { return c.passTurn(c.h.name, "") }

// passTurn is a compare-and-swap of state.TurnKey.
func (c swapCluster) passTurn(from, to string) error {
	l := c.leader()
	switch {
	case l == nil:
		return errNoQuorum
	case l.data.last.db().turn != from:
		return fail.NotYet.Errorf("another node has just taken the turn")
	}
	c.w.propose(l, func(s *store) { s.turn = to })
	return nil
}

func (c swapCluster) Migration(_ context.Context, of state.Member) (*state.Migration, error) {
	o := c.w.hostAt(of.Address)
	if o != c.h && (o.side != c.h.side || o.agentBlocked || c.h.agentBlocked) || !o.awake() || o.stock {
		return nil, errNoAnswer
	}
	return o.desired.Migration, nil
}

func (c swapCluster) MoveLeader(_ context.Context, to string) error {
	heir := c.w.host(to)
	if heir == nil || !answers(c.h, heir) || !heir.leads() && !c.w.campaign(heir, true) {
		return errors.New("leadership did not move")
	}
	return nil
}
