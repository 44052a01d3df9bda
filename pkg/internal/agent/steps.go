package agent

import (
	"context"
	"errors"
	"net/http"
	"net/netip"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

func (a *Agent) routeSteps(mux *http.ServeMux) {
	wire.Share.Handle(mux, a.share)
	wire.Join.Accept(mux, fenced(a, a.join))
	wire.Hold.Accept(mux, a.hold)
	wire.Drain.Accept(mux, fenced(a, a.drain))
	wire.Defragment.Accept(mux, fenced(a, a.defragment))
	wire.Restart.Accept(mux, fenced(a, a.restart))
	wire.BackUp.Accept(mux, fenced(a, a.backUp))
	if a.opts.Pod != nil {
		wire.Prepare.Accept(mux, fenced(a, a.prepare))
		wire.Switch.Accept(mux, fenced(a, a.switchPod))
	}
	wire.Publish.Accept(mux, fenced(a, func(_ context.Context, step wire.Fenced[*plan.Roster]) error {
		a.publisher.Assign(step.Value)
		return nil
	}))
}

func fenced[T any](a *Agent, act func(context.Context, wire.Fenced[T]) error) func(context.Context, wire.Fenced[T]) error {
	return func(ctx context.Context, step wire.Fenced[T]) error {
		if err := a.admit(step.Fence); err != nil {
			return err
		}
		return act(ctx, step)
	}
}

func (a *Agent) admit(f plan.Fence) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.fence.Cluster != a.desired.Cluster {
		a.fence = plan.Fence{Cluster: a.desired.Cluster}
	}
	// A restored cluster counts its terms anew, so those of a member that it replaces mean nothing.
	if a.record.Cluster == a.fence.Cluster {
		a.fence.Term = max(a.fence.Term, a.state.Term)
	}
	if err := a.fence.Admit(f); err != nil {
		return err
	}
	a.fence = f
	return nil
}

func (a *Agent) share(ctx context.Context, step wire.Fenced[plan.Desired]) (wire.Shared, error) {
	if err := a.admit(step.Fence); err != nil {
		return wire.Shared{}, err
	}
	a.adopt(step.Value)
	a.mu.Lock()
	inForce, saved, unwritable := a.desired, a.saved, a.unwritable
	a.mu.Unlock()
	switch {
	case step.Value.Newer(inForce):
		return wire.Shared{}, fail.Unsafe.Errorf("%s has been a member of cluster %s", a.Name(), a.Record().Cluster.ID)
	case step.Value.Newer(saved):
		return wire.Shared{}, errors.New(unwritable)
	}
	// The term is read after the write: if it is still the sender's, every later leader will find the write here.
	var state member.State
	if etcd, err := a.Member(); err == nil {
		state, _ = member.Await.Call(ctx, etcd, 0)
	}
	return wire.Shared{Term: state.Term}, nil
}

func (a *Agent) join(ctx context.Context, step wire.Fenced[wire.Invitation]) error {
	a.mu.Lock()
	vacant := a.phase == plan.Vacant
	a.mu.Unlock()
	if !vacant {
		return fail.Stale.Errorf("%s is not waiting to join", a.Name())
	}
	leader, at := callerOf(ctx).Host, netip.AddrPortFrom(step.Value.Sponsor, a.Desired().Config.Ports.Peer)
	link, cancel := context.WithTimeout(ctx, a.Desired().Timing().MemberReport())
	defer cancel()
	if err := a.client.Handshake(link, leader, at); err != nil {
		return errors.New(wire.BrokenLink(a.Name(), leader, "peer", at, err))
	}
	inv := invitation{step, make(chan error, 1)}
	select {
	case a.invitations <- inv:
		return <-inv.recorded
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *Agent) hold(ctx context.Context, req wire.HoldRequest) error {
	if err := a.admit(req.Fence); err != nil {
		return err
	}
	etcd, err := a.Member()
	if err != nil {
		return err
	}
	return member.Hold.Send(ctx, etcd, req)
}

// memberOf returns the way to the running member, if it is the one that a step means.
func (a *Agent) memberOf(id api.ID) (rpc.Conn, error) {
	if a.Record().MemberID != id {
		return rpc.Conn{}, fail.Stale.Errorf("%s no longer runs member %s", a.Name(), id)
	}
	return a.Member()
}

func (a *Agent) drain(ctx context.Context, step wire.Fenced[api.ID]) error {
	etcd, err := a.memberOf(step.Value)
	if err != nil {
		return err
	}
	return member.Drain.Send(ctx, etcd, rpc.None{})
}

func (a *Agent) defragment(ctx context.Context, step wire.Fenced[wire.Chore]) error {
	etcd, err := a.memberOf(step.Value.Member)
	if err != nil {
		return err
	}
	return member.Defragment.Send(ctx, etcd, step.Value.Serial)
}

// restart shows as Stopping before it replies, so that no later observation takes the member for healthy.
func (a *Agent) restart(_ context.Context, step wire.Fenced[wire.Chore]) error {
	if _, err := a.memberOf(step.Value.Member); err != nil {
		return err
	}
	a.setPhase(plan.Stopping, "")
	a.restarts.Notify()
	return nil
}

func (a *Agent) prepare(context.Context, wire.Fenced[rpc.None]) error {
	return a.opts.Pod.Prepare(new(a.Desired().Config), a.Name())
}

func (a *Agent) switchPod(_ context.Context, step wire.Fenced[wire.Chore]) error {
	if _, err := a.memberOf(step.Value.Member); err != nil {
		return err
	}
	return a.opts.Pod.Switch()
}
