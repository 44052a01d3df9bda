package steps

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	stock, ours = state.RunnerStock, state.RunnerEtcdpivot
	// self is the host that runs the command.
	self = "cp-1"
)

// machine is what outlasts a command on the host.
type machine struct {
	journal state.Runner
	// data is the side that has the data, running the one that runs, and apiServer the one that kube-apiserver uses.
	data, running, apiServer state.Runner
}

// settled is a host on which no swap is under way.
func settled(runner state.Runner) machine { return machine{runner, runner, runner, runner} }

// fake is the Host, the Cluster and the Reporter. It fails the test when a call would endanger the data or the quorum.
type fake struct {
	t *testing.T
	machine
	others       []Member
	turn, leader string
	// ownID is the ID under which the cluster lists the host's member.
	ownID    api.ID
	mayPause bool

	// migrations has the migration of each host that does not know of an ejection.
	migrations map[string]*state.Migration
	// broken is a program under which the member never serves.
	broken map[state.Runner]bool
	// failing has the error of each action that fails.
	failing map[string]error
	// before is called before each step.
	before func(Step)

	seenTurn      string
	steps         []Step
	actions, said []string
}

// newFake returns three healthy members that have that runner, of which the host's own leads.
func newFake(t *testing.T, runner state.Runner) *fake {
	f := &fake{t: t, machine: settled(runner), leader: self, ownID: 1}
	f.broken, f.failing = map[state.Runner]bool{}, map[string]error{}
	for id := api.ID(2); id <= 3; id++ {
		f.others = append(f.others, Member{Member: state.Member{ID: id, Name: fmt.Sprintf("cp-%d", id)}, Ours: runner == ours})
	}
	return f
}

func (f *fake) swap() *Swap {
	before := func(step Step) {
		if f.before != nil {
			f.before(step)
		}
		f.steps = append(f.steps, step)
	}
	return &Swap{
		Host: f, Cluster: f, Report: f, Member: state.Member{ID: 1, Name: self}, MayPause: f.mayPause,
		Timeout: time.Minute, Wait: wake.UntilSaying, Before: before,
	}
}

// run is one command with a --timeout of an hour.
func (f *fake) run(to state.Runner) error {
	ctx, cancel := context.WithTimeoutCause(f.t.Context(), time.Hour, errors.New("timed out"))
	defer cancel()
	f.steps, f.actions, f.said = nil, nil, nil
	return f.swap().Run(ctx, f.journal, to)
}

var errKilled = errors.New("killed")

// kill runs the command up to the first step that matches. It reports false if the command has ended before that.
func (f *fake) kill(to state.Runner, matches func(Step) bool) (killed bool) {
	f.before = func(step Step) {
		if matches(step) {
			killed = true
			panic(errKilled)
		}
	}
	defer func() {
		f.before = nil
		if killed {
			_ = recover()
		}
	}()
	_ = f.run(to)
	return false
}

func (f *fake) wantSettled(runner state.Runner) {
	f.t.Helper()
	if f.machine != settled(runner) || f.turn == self {
		f.t.Errorf("the host is %+v and the turn is %q after %q; want all of it %s", f.machine, f.turn, f.steps, runner)
	}
}

// act notes an action and applies its effect, unless it is one that fails.
func (f *fake) act(action string, effect func()) error {
	if err := f.failing[action]; err != nil {
		return err
	}
	f.actions = append(f.actions, action)
	effect()
	return nil
}

func (f *fake) Warn(message string)     { f.said = append(f.said, "warning: "+message) }
func (f *fake) Progress(message string) { f.said = append(f.said, message) }

func (f *fake) Program(runner state.Runner) Program  { return program{f, runner} }
func (f *fake) AgentsProblem(context.Context) string { return "its disk is full" }

func (f *fake) Record(runner state.Runner) error {
	return f.act("record "+string(runner), func() { f.journal = runner })
}

func (f *fake) MoveData(_ context.Context, _, to state.Runner) error {
	if f.data != to && (f.running != "" || f.journal != state.RunnerSwapping) {
		f.t.Errorf("the data moves while the host is %+v", f.machine)
	}
	return f.act("move to "+string(to), func() { f.data = to })
}

func (f *fake) StopAPIServer(context.Context) error {
	return f.act("stop kube-apiserver", func() { f.apiServer = "" })
}

func (f *fake) StartAPIServer(_ context.Context, runner state.Runner) error {
	return f.act("start kube-apiserver on "+string(runner), func() { f.apiServer = runner })
}

func (f *fake) TidyUp(_ context.Context, runner state.Runner) {
	f.actions = append(f.actions, "tidy up for "+string(runner))
}

func (f *fake) Read(ctx context.Context) (View, error) {
	if err := errors.Join(ctx.Err(), f.failing["read"]); err != nil {
		return View{}, err
	}
	own := Member{Member: state.Member{ID: f.ownID, Name: self}}
	if err := f.Program(f.data).Serves(ctx); err != nil {
		own.Problem = err.Error()
	} else {
		own.Ours = f.running == ours
	}
	view := View{Members: append([]Member{own}, f.others...), Turn: f.turn}
	view.Leader = view.Members[slices.IndexFunc(view.Members, func(m Member) bool { return m.Name == f.leader })].ID
	f.seenTurn = f.turn
	return view, nil
}

func (f *fake) TakeTurn(context.Context) error {
	if f.turn != f.seenTurn {
		return fail.NotYet.Errorf("another node has just taken the turn")
	}
	return f.act("take the turn", func() { f.turn = self })
}

func (f *fake) ReleaseTurn(context.Context) error {
	return f.act("release the turn", func() { f.turn = "" })
}

func (f *fake) Migration(_ context.Context, of state.Member) (*state.Migration, error) {
	if migration, differs := f.migrations[of.Name]; differs {
		return migration, nil
	}
	return &state.Migration{Eject: true}, f.failing["ask "+of.Name]
}

func (f *fake) MoveLeader(_ context.Context, to string) error {
	return f.act("move leadership to "+to, func() { f.leader = to })
}

type program struct {
	*fake
	runner state.Runner
}

func (p program) String() string               { return string(p.runner) }
func (p program) Running(context.Context) bool { return p.running == p.runner }

func (p program) Serves(context.Context) error {
	if p.running != p.runner || p.broken[p.runner] {
		return errors.New("no answer")
	}
	return nil
}

func (p program) Stop(ctx context.Context) error {
	if p.Running(ctx) && p.turn != self {
		p.t.Errorf("%s is stopped while the turn is %q", p, p.turn)
	}
	return p.act("stop "+p.String(), func() {
		if p.Running(ctx) {
			p.running = ""
		}
	})
}

func (p program) Start(context.Context) error {
	if p.data != p.runner {
		p.t.Errorf("%s starts without the data", p)
	}
	return p.act("start "+p.String(), func() { p.running = p.runner })
}
