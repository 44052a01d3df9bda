package agent

import (
	"context"
	"errors"
	"net/http"
	"net/netip"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func (a *Agent) routeSteps(mux *http.ServeMux) {
	agentapi.ShareState.Handle(mux, a.share)
	agentapi.Join.Accept(mux, fenced(a, a.join))
	agentapi.Hold.Accept(mux, a.hold)
	agentapi.Drain.Accept(mux, fenced(a, a.drain))
	agentapi.Defragment.Accept(mux, fenced(a, a.defragment))
	agentapi.Restart.Accept(mux, fenced(a, a.restart))
	agentapi.BackUp.Accept(mux, fenced(a, a.backUp))
	if a.opts.Pod != nil {
		agentapi.Prepare.Accept(mux, fenced(a, a.prepare))
		agentapi.Switch.Accept(mux, fenced(a, a.switchPod))
	}
	agentapi.Publish.Accept(mux, fenced(a, func(_ context.Context, step state.Fenced[*state.EndpointSet]) error {
		a.publisher.Assign(step.Value)
		return nil
	}))
}

func fenced[T any](a *Agent, act func(context.Context, state.Fenced[T]) error) func(context.Context, state.Fenced[T]) error {
	return func(ctx context.Context, step state.Fenced[T]) error {
		if err := a.admit(step.Fence); err != nil {
			return err
		}
		return act(ctx, step)
	}
}

func (a *Agent) admit(f state.Fence) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.fence.Cluster != a.desired.Cluster {
		a.fence = state.Fence{Cluster: a.desired.Cluster}
	}
	// A restored cluster counts its terms anew, so those of a member that it replaces mean nothing.
	if a.record.Cluster == a.fence.Cluster {
		a.fence.Term = max(a.fence.Term, a.memberState.Term)
	}
	if err := a.fence.Admit(f); err != nil {
		return err
	}
	a.fence = f
	return nil
}

func (a *Agent) share(ctx context.Context, step state.Fenced[state.ClusterState]) (state.ShareReply, error) {
	if err := a.admit(step.Fence); err != nil {
		return state.ShareReply{}, err
	}
	a.adopt(step.Value)
	a.mu.Lock()
	inForce, saved, unwritable := a.desired, a.saved, a.unwritable
	a.mu.Unlock()
	switch {
	case step.Value.Newer(inForce):
		return state.ShareReply{}, fail.Unsafe.Errorf("%s has been a member of cluster %s", a.Name(), a.Record().Cluster.ID)
	case step.Value.Newer(saved):
		return state.ShareReply{}, errors.New(unwritable)
	}
	// The term is read after the write: if it is still the sender's, every later leader will find the write here.
	var member process.State
	if etcd, err := a.Member(); err == nil {
		member, _ = process.Await.Call(ctx, etcd, 0)
	}
	return state.ShareReply{Term: member.Term}, nil
}

func (a *Agent) join(ctx context.Context, step state.Fenced[state.Invitation]) error {
	a.mu.Lock()
	vacant := a.phase == state.NoData
	a.mu.Unlock()
	if !vacant {
		return fail.Stale.Errorf("%s is not waiting to join", a.Name())
	}
	leader, at := callerOf(ctx).Host, netip.AddrPortFrom(step.Value.Sponsor, a.State().Config.Ports.Peer)
	link, cancel := context.WithTimeout(ctx, a.State().Timing().MemberReport())
	defer cancel()
	if err := a.client.Handshake(link, leader, at); err != nil {
		return errors.New(agentapi.BrokenLink(a.Name(), leader, "peer", at, err))
	}
	inv := invitation{step, make(chan error, 1)}
	select {
	case a.invitations <- inv:
		return <-inv.recorded
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *Agent) hold(ctx context.Context, req state.HoldRequest) error {
	if err := a.admit(req.Fence); err != nil {
		return err
	}
	etcd, err := a.Member()
	if err != nil {
		return err
	}
	return process.Hold.Send(ctx, etcd, req)
}

// memberOf returns the way to the running member, if it is the one that a step means.
func (a *Agent) memberOf(id api.ID) (rpc.Conn, error) {
	if a.Record().MemberID != id {
		return rpc.Conn{}, fail.Stale.Errorf("%s no longer runs member %s", a.Name(), id)
	}
	return a.Member()
}

func (a *Agent) drain(ctx context.Context, step state.Fenced[api.ID]) error {
	etcd, err := a.memberOf(step.Value)
	if err != nil {
		return err
	}
	return process.Drain.Send(ctx, etcd, rpc.None{})
}

func (a *Agent) defragment(ctx context.Context, step state.Fenced[state.MaintenanceRequest]) error {
	etcd, err := a.memberOf(step.Value.Member)
	if err != nil {
		return err
	}
	return process.Defragment.Send(ctx, etcd, step.Value.Serial)
}

// restart shows as Stopping before it replies, so that no later observation takes the member for healthy.
func (a *Agent) restart(_ context.Context, step state.Fenced[state.MaintenanceRequest]) error {
	if _, err := a.memberOf(step.Value.Member); err != nil {
		return err
	}
	a.setPhase(state.Stopping, "")
	a.restarts.Notify()
	return nil
}

func (a *Agent) prepare(context.Context, state.Fenced[rpc.None]) error {
	return a.opts.Pod.Prepare(new(a.State().Config), a.Name())
}

func (a *Agent) switchPod(_ context.Context, step state.Fenced[state.MaintenanceRequest]) error {
	if _, err := a.memberOf(step.Value.Member); err != nil {
		return err
	}
	return a.opts.Pod.Switch()
}
