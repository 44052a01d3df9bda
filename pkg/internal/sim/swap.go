package main

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap/steps"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// This file runs the real steps of the command that swaps one host's member between stock etcd and ours.
// The command is a coroutine that takes one step in a round, so the rest of the world moves between any two.

// A wait of the command ends after swapPatience, or after swapTries rounds in which the clock hardly moves.
const swapPatience, swapTries = 8 * time.Second, 20

// swapSteps are those that have an effect in the model, which has no kube-apiserver.
var swapSteps = slices.DeleteFunc(slices.Clone(steps.All), func(step steps.Step) bool {
	return step == steps.StopAPIServer || step == steps.StartAPIServer || step == steps.TidyUp
})

// swap is a running command.
type swap struct {
	toStock bool
	// doomed fails the trial whatever the member does, and killAt is the step that the command does not live to take.
	doomed bool
	killAt steps.Step

	w *world
	h *node
	// resume runs the command until it calls pause, and reports whether it goes on after that.
	resume func() (struct{}, bool)
	pause  func()
	// step is the one that it is in, or about to take.
	step steps.Step
	// seen is the turn as it was read.
	seen string

	// Only the invariants read these. Endangers is the truth at the second check, and back is set once it turns round.
	endangers, back bool
}

var errKilled, errOutOfPatience = errors.New("it is killed"), errors.New("it has waited long enough")

func (w *world) hasMember(h *node) bool {
	return h.data != nil && indexOf(w.latest().committed.members, h.data.id) >= 0
}

// beginSwap runs the command, unless it runs already.
func (w *world) beginSwap(h *node, s swap) {
	if h.swap != nil || !w.hasMember(h) {
		return
	}
	if s.toStock && h.journal() == state.RunnerEtcdpivot && h.data.applied.db().raised && !w.midSwap(h) {
		w.say("%s is not ready for stock etcd", h.name)
		return
	}
	w.say("the user swaps the member of %s; to stock etcd: %t", h.name, s.toStock)
	s.w, s.h, h.swap = w, h, &s
	var stop func()
	s.resume, stop = iter.Pull(s.run)
	w.cleanups = append(w.cleanups, stop)
}

func (s *swap) run(yield func(struct{}) bool) {
	// A process that is killed returns from no call, so none of the command's handling of errors may run.
	killed := false
	defer func() {
		if killed {
			_ = recover()
		}
	}()
	s.pause = func() {
		if killed = !yield(struct{}{}); killed {
			panic(errKilled)
		}
	}
	command := steps.Swap{
		Host: swapHost{s}, Cluster: swapCluster{s}, Member: state.Member{ID: s.h.data.id, Name: s.h.name},
		MayPause: true, Report: s, Timeout: time.Hour, Wait: s.wait, Before: s.before,
	}
	if err := command.Run(context.Background(), s.h.journal(), runnerOf(s.toStock)); err != nil {
		s.w.say("the swap on %s fails: %s", s.h.name, err)
	}
}

func (s *swap) before(step steps.Step) {
	switch {
	case s.step != steps.EndTrial || s.back:
	case step == steps.StopProgram:
		s.w.tally["trials failed"]++
	default:
		s.w.tally["trials passed"]++
	}
	s.step = step
	if !slices.Contains(swapSteps, step) {
		return
	}
	s.pause()
	s.w.say("the swap on %s: %s", s.h.name, step)
	if step == steps.CheckAgain {
		s.endangers = s.w.endangers(s.h)
	}
}

// wait goes by the world's clock, and by no context.
func (s *swap) wait(_ context.Context, _ time.Duration, say func(error), try func() error) error {
	deadline, tries := s.w.now+swapPatience, 0
	return wake.UntilSaying(context.Background(), 0, say, func() error {
		tries++
		if tries > 1 {
			if s.w.now >= deadline || tries > swapTries {
				return wake.Final(errOutOfPatience)
			}
			s.pause()
		}
		return try()
	})
}

func (s *swap) Warn(message string)     { s.Progress(message) }
func (s *swap) Progress(message string) { s.w.say("    %s says: %s", s.h.name, message) }

// advanceSwap takes one step of the host's command.
func (w *world) advanceSwap(h *node) {
	s := h.swap
	switch {
	case s == nil || h.frozen:
	case !w.hasMember(h):
		h.swap = nil
	case s.killAt != "" && s.step == s.killAt:
		w.say("the swap on %s is killed before it can %s", h.name, s.step)
		w.tally["swaps killed before they "+string(s.step)]++
		h.swap = nil
	default:
		if _, running := s.resume(); !running {
			h.swap = nil
		}
		w.replicate()
	}
}
