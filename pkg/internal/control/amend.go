package control

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

// amend writes a new Desired as raft writes an entry. It was read from a majority that is in this
// leader's term (see Risk), and counts as written once a majority holds it and is still in that term.
func (l *Loop) amend(ctx context.Context, o plan.Observation, to plan.Desired) error {
	to = o.Stamp(to)
	l.stamped = to.Version
	var accepted atomic.Int32
	var sharing sync.WaitGroup
	for _, h := range o.Hosts {
		if h.Report == nil {
			continue
		}
		sharing.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 2*o.Desired.Timing().HostReport())
			defer cancel()
			shared, err := wire.Share.Call(ctx, l.agent(o, h.Name), fenced(o, to))
			if s, member := o.SeatOf(h.Name); err == nil && member && !s.Learner && shared.Term == o.Term {
				accepted.Add(1)
			}
		})
	}
	sharing.Wait()
	if need := plan.Majority(len(o.Voters())); int(accepted.Load()) < need {
		return fmt.Errorf("only %d of the %d hosts needed confirmed it, so it may or may not take effect; see \"etcdpivot config get\"", accepted.Load(), need)
	}
	return nil
}

// Change makes a user's change, between two steps and on a fresh observation.
func (l *Loop) Change(ctx context.Context, change plan.Change, admin bool) (wire.Amended, error) {
	l.turn.Lock()
	defer l.turn.Unlock()
	o, err := l.observeAsLeader(ctx)
	if err != nil {
		return wire.Amended{}, err
	}
	to, steps, err := o.Accept(change, admin)
	if err != nil {
		return wire.Amended{}, err
	}
	result := wire.Amended{Desired: to}
	for _, step := range steps {
		if _, routine := step.(plan.Share); !routine {
			result.Steps = append(result.Steps, step.String())
		}
	}
	if change.DryRun || o.AllHold(to) {
		return result, nil
	}
	result.Desired = o.Stamp(to)
	// A caller who hangs up must not leave the write half done.
	return result, l.take(context.WithoutCancel(ctx), o, plan.Amend{What: change.Describe(to), To: to})
}

// Serve takes the next step of a client's request, and reports whether that was the last.
func (l *Loop) Serve(ctx context.Context, r plan.Request) (last bool, err error) {
	l.turn.Lock()
	defer l.turn.Unlock()
	o, err := l.observeAsLeader(ctx)
	if err != nil {
		return false, err
	}
	step, last, err := o.StepFor(r)
	if step == nil {
		return last, err
	}
	// A client that hangs up must not end a hold while the transfer goes on.
	return last, l.take(context.WithoutCancel(ctx), o, step)
}
