package controller

import (
	"context"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func fenced[T any](o view.Observation, value T) state.Fenced[T] {
	return state.Fenced[T]{Fence: o.Fence(), Value: value}
}

func (l *Loop) agent(o view.Observation, host string) rpc.Conn {
	return l.client.To(host, o.Host(host).Address)
}

func (l *Loop) act(ctx context.Context, o view.Observation, step plan.Step) error {
	ctx, cancel := context.WithTimeout(ctx, o.State.Timing().Step())
	defer cancel()
	etcd, err := l.host.Member()
	if err != nil {
		return err
	}
	switch s := step.(type) {
	case plan.ShareState:
		return agentapi.ShareState.Send(ctx, l.agent(o, s.Host), fenced(o, o.State))
	case plan.UpdateState:
		return l.updateState(ctx, o, s.To)
	case plan.Publish:
		return agentapi.Publish.Send(ctx, l.agent(o, s.Host), fenced(o, s.Endpoints))
	case plan.AddLearner:
		return process.AddLearner.Send(ctx, etcd, fenced(o, s.Address))
	case plan.Join:
		return agentapi.Join.Send(ctx, l.agent(o, s.Host), fenced(o, state.Invitation{Member: s.ID, Sponsor: o.Host(l.host.Name()).Address}))
	case plan.Promote:
		return process.Promote.Send(ctx, etcd, fenced(o, s.ID))
	case plan.Readdress:
		m, _ := o.MemberByID(s.ID)
		m.Address = s.Address
		return process.Readdress.Send(ctx, etcd, fenced(o, m.Member))
	case plan.MoveLeader:
		return l.moveLeader(ctx, o, etcd, s.Target)
	case plan.Drain:
		return agentapi.Drain.Send(ctx, l.agent(o, s.Host), fenced(o, s.ID))
	case plan.Remove:
		return process.Remove.Send(ctx, etcd, fenced(o, s.ID))
	case plan.Compact:
		return process.Compact.Send(ctx, etcd, fenced(o, s.Revision))
	case plan.Disarm:
		return process.Disarm.Send(ctx, etcd, fenced(o, s.Alarm))
	case plan.Defragment:
		return agentapi.Defragment.Send(ctx, l.agent(o, s.Host), fenced(o, state.MaintenanceRequest{Member: s.ID, Serial: s.Serial}))
	case plan.Restart:
		return agentapi.Restart.Send(ctx, l.agent(o, s.Host), fenced(o, state.MaintenanceRequest{Member: s.ID}))
	case plan.Prepare:
		return agentapi.Prepare.Send(ctx, l.agent(o, s.Host), fenced(o, rpc.None{}))
	case plan.Switch:
		return agentapi.Switch.Send(ctx, l.agent(o, s.Host), fenced(o, state.MaintenanceRequest{Member: s.ID}))
	case plan.Drill:
		return agentapi.Drill.Send(ctx, l.agent(o, s.Host), fenced(o, rpc.None{}))
	case plan.BackUp:
		return agentapi.BackUp.Send(ctx, l.agent(o, s.Host), state.BackUpRequest{Fenced: fenced(o, s.Serial), Unscheduled: s.Unscheduled})
	}
	return fmt.Errorf("no way to carry out a step of kind %s", step.Kind())
}

// moveLeader holds writes wherever there are clients, for just as long as the transfer takes.
func (l *Loop) moveLeader(ctx context.Context, o view.Observation, etcd rpc.Conn, to plan.Target) error {
	leader, _ := o.MemberByID(o.Leader)
	hold := agentapi.WriteHold{Fence: o.Fence(), Timing: leader.Report.Settings.Timing, SlowLeader: leader.Report.WhySlow != ""}
	for _, s := range o.Voters() {
		if s.Serving() {
			hold.Hosts = append(hold.Hosts, l.agent(o, s.Name))
		}
	}
	return hold.During(ctx, func() error { return process.Transfer.Send(ctx, etcd, fenced(o, to.ID)) })
}

// Resign transfers leadership before the host stops, if it leads and another member can take over. It does not check
// whether stopping is safe, because the host has been signalled and stops anyway.
func (l *Loop) Resign(ctx context.Context) {
	l.resigning.Notify()
	l.stepping.Lock()
	defer l.stepping.Unlock()
	ctx, cancel := context.WithTimeout(ctx, l.host.State().Timing().Resign())
	defer cancel()
	for {
		o := l.cfg.Observer.Observe(ctx, state.ReportRequest{})
		leader, _ := o.MemberByID(o.Leader)
		to, ok := plan.Successor(o, leader.ID)
		if leader.Name != l.host.Name() || leader.Report == nil || !ok {
			return
		}
		if err := l.take(ctx, o, plan.MoveLeader{Target: to}); err == nil || fail.Stale.Is(err) || !wake.Sleep(ctx, notYetPause) {
			return
		}
	}
}
