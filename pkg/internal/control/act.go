package control

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

func fenced[T any](o plan.Observation, value T) wire.Fenced[T] {
	return wire.Fenced[T]{Fence: o.Fence(), Value: value}
}

func (l *Loop) agent(o plan.Observation, host string) rpc.Conn {
	return l.client.To(host, o.Host(host).Address)
}

func (l *Loop) act(ctx context.Context, o plan.Observation, step plan.Step) error {
	ctx, cancel := context.WithTimeout(ctx, o.Desired.Timing().Step())
	defer cancel()
	etcd, err := l.host.Member()
	if err != nil {
		return err
	}
	switch s := step.(type) {
	case plan.Share:
		return wire.Share.Send(ctx, l.agent(o, s.Host), fenced(o, o.Desired))
	case plan.Amend:
		return l.amend(ctx, o, s.To)
	case plan.Publish:
		return wire.Publish.Send(ctx, l.agent(o, s.Host), fenced(o, s.Roster))
	case plan.AddLearner:
		return member.AddLearner.Send(ctx, etcd, fenced(o, s.Address))
	case plan.Join:
		return wire.Join.Send(ctx, l.agent(o, s.Host), fenced(o, wire.Invitation{Member: s.ID, Sponsor: o.Host(l.host.Name()).Address}))
	case plan.Promote:
		return member.Promote.Send(ctx, etcd, fenced(o, s.ID))
	case plan.Readdress:
		seat, _ := o.Seat(s.ID)
		seat.Address = s.Address
		return member.Readdress.Send(ctx, etcd, fenced(o, seat.Member))
	case plan.MoveLeader:
		return l.moveLeader(ctx, o, etcd, s.Target)
	case plan.Drain:
		return wire.Drain.Send(ctx, l.agent(o, s.Host), fenced(o, s.ID))
	case plan.Remove:
		return member.Remove.Send(ctx, etcd, fenced(o, s.ID))
	case plan.Compact:
		return member.Compact.Send(ctx, etcd, fenced(o, s.Revision))
	case plan.Disarm:
		return member.Disarm.Send(ctx, etcd, fenced(o, s.Alarm.Member))
	case plan.Defragment:
		return wire.Defragment.Send(ctx, l.agent(o, s.Host), fenced(o, wire.Chore{Member: s.ID, Serial: s.Serial}))
	case plan.Restart:
		return wire.Restart.Send(ctx, l.agent(o, s.Host), fenced(o, wire.Chore{Member: s.ID}))
	case plan.Prepare:
		return wire.Prepare.Send(ctx, l.agent(o, s.Host), fenced(o, rpc.None{}))
	case plan.Switch:
		return wire.Switch.Send(ctx, l.agent(o, s.Host), fenced(o, wire.Chore{Member: s.ID}))
	case plan.BackUp:
		return wire.BackUp.Send(ctx, l.agent(o, s.Host), fenced(o, s.Serial))
	}
	return fmt.Errorf("no way to carry out a step of kind %s", step.Kind())
}

// moveLeader holds writes wherever there are clients, for just as long as the transfer takes.
func (l *Loop) moveLeader(ctx context.Context, o plan.Observation, etcd rpc.Conn, to plan.Target) error {
	hold := func(ctx context.Context, on bool) error {
		leader, _ := o.Seat(o.Leader)
		req, voters := wire.HoldRequest{Fenced: fenced(o, on), Timing: leader.State.Settings.Timing}, o.Voters()
		errs := make([]error, len(voters))
		var holding sync.WaitGroup
		for i, s := range voters {
			if s.Serving() {
				holding.Go(func() { errs[i] = wire.Hold.Send(ctx, l.agent(o, s.Name), req) })
			}
		}
		holding.Wait()
		return errors.Join(errs...)
	}
	err := hold(ctx, true)
	if err == nil {
		err = member.Transfer.Send(ctx, etcd, fenced(o, to.ID))
	}
	// After a transfer each member lets go as it learns of the new leader; sooner would drop its writes.
	if err != nil {
		_ = hold(ctx, false)
	}
	return err
}

// Resign hands leadership on before the host stops, if it leads and another member can.
// It does not ask whether stopping is safe: the signal has decided that.
func (l *Loop) Resign(ctx context.Context) {
	l.resigning.Notify()
	l.turn.Lock()
	defer l.turn.Unlock()
	ctx, cancel := context.WithTimeout(ctx, l.host.Desired().Timing().Resign())
	defer cancel()
	for {
		o := l.cfg.Observer.Observe(ctx, wire.ReportRequest{})
		leader, _ := o.Seat(o.Leader)
		to, ok := o.Successor(leader.ID)
		if leader.Name != l.host.Name() || leader.State == nil || !ok {
			return
		}
		if err := l.take(ctx, o, plan.MoveLeader{Target: to}); err == nil || fail.Stale.Is(err) || !wake.Sleep(ctx, notYetPause) {
			return
		}
	}
}
