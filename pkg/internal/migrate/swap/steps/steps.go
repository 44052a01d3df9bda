// Package steps is the order of a swap, which replaces the program that runs one host's member. Both directions take
// the same steps, and each step may be repeated. So after a kill either command goes on from whatever it finds, and a
// failed trial is undone by the same steps with the sides exchanged.
//
// The steps act only through Host and Cluster, so the unit tests and the simulator run the code that the commands run.
package steps

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Step names one part of a swap. The command may be killed before any of them.
type Step string

// The steps, in their order.
const (
	ReadCluster     Step = "read the cluster"
	TakeTurn        Step = "take the turn"
	ConfirmEjection Step = "confirm the ejection"
	WriteJournal    Step = "write the journal"
	StopAPIServer   Step = "stop kube-apiserver"
	CheckAgain      Step = "check again"
	Resign          Step = "hand leadership on"
	StopProgram     Step = "stop the program"
	MoveData        Step = "move the data"
	StartProgram    Step = "start the program"
	EndTrial        Step = "end the trial"
	TakeLeadership  Step = "take leadership"
	StartAPIServer  Step = "start kube-apiserver"
	TidyUp          Step = "tidy up"
	ClearJournal    Step = "clear the journal"
	ReleaseTurn     Step = "release the turn"
)

// All lists the steps in their order. A run leaves out those that it does not need.
var All = []Step{
	ReadCluster, TakeTurn, ConfirmEjection, WriteJournal, StopAPIServer, CheckAgain, Resign, StopProgram, MoveData,
	StartProgram, EndTrial, TakeLeadership, StartAPIServer, TidyUp, ClearJournal, ReleaseTurn,
}

// pollInterval is short, because the member or its kube-apiserver is down during most waits.
const pollInterval = 20 * time.Millisecond

// Program is stock etcd or etcdpivot, as the runner of this host's member. Every method may be repeated.
type Program interface {
	fmt.Stringer
	Running(ctx context.Context) bool
	// Serves returns nil if the member answers a linearizable read, and this program runs it.
	Serves(ctx context.Context) error
	// Stop returns once the process has ended. The program stays stopped through a reboot.
	Stop(ctx context.Context) error
	// Start does not wait until the member serves.
	Start(ctx context.Context) error
}

// Host is the machine whose member is swapped. Every method may be repeated.
type Host interface {
	Program(runner state.Runner) Program
	// Record writes the journal.
	Record(runner state.Runner) error
	MoveData(ctx context.Context, from, to state.Runner) error
	// AgentsProblem returns why the host's agent runs no member, or "" if it does not say.
	AgentsProblem(ctx context.Context) string
	StopAPIServer(ctx context.Context) error
	// StartAPIServer returns once kube-apiserver is ready, with the flags for that runner.
	StartAPIServer(ctx context.Context, runner state.Runner) error
	// TidyUp does what is left if every member that answers has that runner. It cannot fail the swap.
	TidyUp(ctx context.Context, runner state.Runner)
}

// Reporter is told what a swap is doing.
type Reporter interface {
	Warn(message string)
	Progress(message string)
}

// Swap is one run of the command on one host.
type Swap struct {
	Host    Host
	Cluster Cluster
	Member  state.Member
	// MayPause accepts a pause in service, where the quorum cannot spare the member.
	MayPause bool
	Report   Reporter
	// Timeout is the config's rolloutTimeout.
	Timeout time.Duration
	// Wait is wake.UntilSaying, except where time is simulated.
	Wait func(ctx context.Context, interval time.Duration, say func(reason error), try func() error) error
	// Before, if it is set, is called before each step.
	Before func(Step)
}

// Run hands the member to the runner to. Journal is what the host has recorded last.
// If Run fails and the host is as it was, the journal names the former runner again.
func (s *Swap) Run(ctx context.Context, journal, to state.Runner) error {
	if journal == to {
		// An earlier run may have been killed just before it released the turn, or the opposite command just after it took it.
		return s.ReleaseTurn(ctx)
	}
	from := opposite(to)
	// Once an earlier run has taken the member down, no check must stand in the way of bringing it back.
	if old := s.Host.Program(from); journal != state.RunnerSwapping || old.Running(ctx) && old.Serves(ctx) == nil {
		if err := s.enter(ctx, journal, to); err != nil {
			return err
		}
	}
	err := s.prepare(ctx, from, to)
	if err == nil {
		err = s.replace(ctx, from, to)
	}
	if err != nil {
		return s.putBack(context.WithoutCancel(ctx), from, err)
	}
	fault.Point("swap-served")
	if to == state.RunnerStock {
		s.leadIfFirstStock(ctx)
	}
	return s.finish(ctx, to)
}

// enter returns nil once the host has the turn, and its journal says that it swaps.
func (s *Swap) enter(ctx context.Context, journal, to state.Runner) error {
	err := s.takeTurn(ctx)
	if err != nil {
		return err
	}
	fault.Point("swap-turn")
	// A host that is in the middle of a swap has kept the turn, and so has kept the migration from ending.
	if /* guard: swap-confirm */ to == state.RunnerStock && journal != state.RunnerSwapping {
		err = s.confirmEjection(ctx)
	}
	if err == nil {
		s.begin(WriteJournal)
		err = s.Host.Record(state.RunnerSwapping)
	}
	if err != nil {
		return errors.Join(err, s.ReleaseTurn(ctx))
	}
	return nil
}

// prepare takes the clients and the leadership off the member.
func (s *Swap) prepare(ctx context.Context, from, to state.Runner) error {
	old := s.Host.Program(from)
	if !old.Running(ctx) {
		return nil
	}
	s.begin(StopAPIServer)
	if err := s.Host.StopAPIServer(ctx); err != nil {
		return err
	}
	fault.Point("swap-apiserver-stopped")
	// kube-apiserver can take half a minute to stop, so the other members are looked at again.
	s.begin(CheckAgain)
	if old.Serves(ctx) != nil && /* guard: swap-silent-voter */ !s.quorumNeedsOwnVote(ctx) {
		// The member is down, and so has no leadership to hand on.
		return nil
	}
	view, err := s.check(ctx)
	if err != nil {
		return err
	}
	defer fault.Point("swap-resigned")
	return s.resign(ctx, view, to)
}

// replace returns once the member serves under to.
func (s *Swap) replace(ctx context.Context, from, to state.Runner) error {
	ctx, cancel := Limit(ctx, s.Timeout)
	defer cancel()
	old, next := s.Host.Program(from), s.Host.Program(to)
	s.begin(StopProgram)
	s.Report.Progress(fmt.Sprintf("Stopping %s, and starting %s.", old, next))
	if err := old.Stop(ctx); err != nil {
		return err
	}
	fault.Point("swap-stopped")
	s.begin(MoveData)
	if err := s.Host.MoveData(ctx, from, to); err != nil {
		return err
	}
	fault.Point("swap-moved")
	s.begin(StartProgram)
	if err := next.Start(ctx); err != nil {
		return err
	}
	fault.Point("swap-started")
	s.begin(EndTrial)
	err := s.until(ctx, func() error { return next.Serves(ctx) })
	if err == nil {
		return nil
	}
	if problem := s.Host.AgentsProblem(ctx); problem != "" {
		err = fmt.Errorf("%w; its agent says: %s", err, problem)
	}
	return fmt.Errorf("the member does not serve under %s: %w", next, err)
}

// putBack keeps the turn unless the member serves again.
func (s *Swap) putBack(ctx context.Context, former state.Runner, cause error) error {
	s.Report.Progress(fmt.Sprintf("Putting the member back: %v.", cause))
	err := s.replace(ctx, opposite(former), former)
	if err == nil {
		err = s.finish(ctx, former)
	}
	if err != nil {
		return fail.Failed.Errorf("%w. It could not be put back either: %w. %s", cause, err, keepsTurn)
	}
	return fmt.Errorf("%w. The member runs as it did before", cause)
}

const keepsTurn = "This node keeps the turn; mend that, and run this again"

// finish gives the member its clients back, and lets the next node begin.
func (s *Swap) finish(ctx context.Context, running state.Runner) error {
	s.begin(StartAPIServer)
	if err := s.Host.StartAPIServer(ctx, running); err != nil {
		return fail.Failed.Errorf("the member serves, but %w. %s", err, keepsTurn)
	}
	fault.Point("swap-apiserver-started")
	s.begin(TidyUp)
	s.Host.TidyUp(ctx, running)
	// The journal goes before the turn. A rerun that finds a swap in it acts without asking for the turn,
	// and stops the member if its trial fails.
	s.begin(ClearJournal)
	if err := s.Host.Record(running); err != nil {
		return fail.Failed.Errorf("the member serves, but %w. %s", err, keepsTurn)
	}
	if err := s.ReleaseTurn(ctx); err != nil {
		return err
	}
	fault.Point("swap-released")
	return nil
}

func (s *Swap) begin(step Step) {
	if s.Before != nil {
		s.Before(step)
	}
}

func (s *Swap) until(ctx context.Context, try func() error) error {
	return s.Wait(ctx, pollInterval, func(error) {}, try)
}

// Limit bounds a part of a swap by the config's rolloutTimeout, as a rollout bounds the start of a new pod.
func Limit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("rolloutTimeout (%s) has passed", api.Duration(timeout)))
}

func opposite(runner state.Runner) state.Runner {
	if runner == state.RunnerStock {
		return state.RunnerEtcdpivot
	}
	return state.RunnerStock
}
