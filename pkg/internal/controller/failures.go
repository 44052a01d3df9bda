package controller

import (
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	notYetPause          = 50 * time.Millisecond
	firstPause, maxPause = 250 * time.Millisecond, 8 * time.Second
	// linger keeps a failure in the report between retries, so that the status does not flicker.
	linger = 2 * time.Second
)

// failures tracks the steps that failed, and backs off their retries.
type failures struct {
	mu   sync.Mutex
	list []failure
}

type failure struct {
	state.Failure
	pause   time.Duration
	retryAt time.Time
}

// add records a failure, and reports whether it differs from the step's previous one.
func (f *failures) add(step plan.Step, err error) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	old := f.take(step)
	next := failure{Failure: state.Failure{Step: step.String(), Why: agentapi.StableError(err).Error()}}
	if next.pause = min(max(2*old.pause, firstPause), maxPause); fail.NotYet.Is(err) {
		next.pause = notYetPause
	}
	next.retryAt = time.Now().Add(next.pause)
	f.list = append(f.list, next)
	return next.Failure != old.Failure
}

func (f *failures) clear(step plan.Step) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.take(step)
}

func (f *failures) take(step plan.Step) (taken failure) {
	f.list = slices.DeleteFunc(f.list, func(old failure) bool {
		expired := time.Since(old.retryAt) > linger
		if old.Step == step.String() && !expired {
			taken = old
		}
		return expired || old.Step == step.String()
	})
	return taken
}

func (f *failures) cooling() []state.Failure { return f.dueAfter(time.Now()) }
func (f *failures) recent() []state.Failure  { return f.dueAfter(time.Now().Add(-linger)) }

func (f *failures) dueAfter(t time.Time) (found []state.Failure) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, old := range f.list {
		if old.retryAt.After(t) {
			found = append(found, old.Failure)
		}
	}
	return found
}

func (f *failures) untilRetry(limit time.Duration) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, old := range f.list {
		// A retry that has only just become due may have been skipped by the last plan.
		if left := time.Until(old.retryAt); left > -notYetPause {
			limit = min(limit, max(left, time.Millisecond))
		}
	}
	return limit
}
