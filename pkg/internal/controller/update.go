package controller

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/quorum"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// updateState writes a new cluster state the way raft commits an entry. The old state was read from a majority in this
// leader's term (see Risk). The new one is committed once a majority has it and is still in that term.
func (l *Loop) updateState(ctx context.Context, o view.Observation, to state.ClusterState) error {
	to = o.NextVersion(to)
	l.lastSentVersion = to.Version
	var accepted atomic.Int32
	var sharing sync.WaitGroup
	for _, h := range o.Hosts {
		if h.Report == nil || h.Report.Level < to.Level {
			continue
		}
		sharing.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 2*o.State.Timing().HostReport())
			defer cancel()
			shared, err := agentapi.ShareState.Call(ctx, l.agent(o, h.Name), fenced(o, to))
			if s, member := o.MemberOn(h.Name); err == nil && member && !s.Learner && shared.Term == o.Term {
				accepted.Add(1)
			}
		})
	}
	sharing.Wait()
	if need := quorum.Majority(len(o.Voters())); int(accepted.Load()) < need {
		return fmt.Errorf("only %d of the %d hosts needed confirmed it, so it may or may not take effect; see \"etcdpivot config get\"", accepted.Load(), need)
	}
	return nil
}

// Change makes a user's change, between two steps and on a fresh observation.
func (l *Loop) Change(ctx context.Context, c change.Request, admin bool) (state.ChangeReply, error) {
	l.stepping.Lock()
	defer l.stepping.Unlock()
	o, err := l.observeAsLeader(ctx)
	if err != nil {
		return state.ChangeReply{}, err
	}
	to, steps, err := change.Accept(o, c, admin)
	if err != nil {
		return state.ChangeReply{}, err
	}
	result := state.ChangeReply{State: to, Changed: !reflect.DeepEqual(to, o.State)}
	for _, step := range steps {
		result.Steps = append(result.Steps, step.String())
	}
	if c.DryRun || o.AllHostsHave(to) {
		return result, nil
	}
	result.State = o.NextVersion(to)
	// A caller who hangs up must not leave the write half done.
	return result, l.take(context.WithoutCancel(ctx), o, plan.UpdateState{What: c.Describe(to), To: to})
}

// Serve takes the next step of a client's request, and reports whether that was the last.
func (l *Loop) Serve(ctx context.Context, r state.Request) (last bool, err error) {
	l.stepping.Lock()
	defer l.stepping.Unlock()
	o, err := l.observeAsLeader(ctx)
	if err != nil {
		return false, err
	}
	step, last, err := plan.StepFor(o, r)
	if step == nil {
		return last, err
	}
	// A client that hangs up must not end a hold while the transfer goes on.
	return last, l.take(context.WithoutCancel(ctx), o, step)
}
