package agent

import (
	"context"
	"net/http"
	"net/netip"
	"sync"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/supervisor"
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
	agentapi.BackUp.Accept(mux, func(_ context.Context, r state.BackUpRequest) error {
		if err := a.fence.admit(r.Fence); err != nil {
			return err
		}
		a.backups.Request(r)
		return nil
	})
	agentapi.Drill.Accept(mux, fenced(a, func(context.Context, state.Fenced[rpc.None]) error {
		a.drills.Request()
		return nil
	}))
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
		if err := a.fence.admit(step.Fence); err != nil {
			return err
		}
		return act(ctx, step)
	}
}

// fence owns the latest leader that the host has heard of.
type fence struct {
	store      *hoststate.Store
	supervisor *supervisor.Supervisor

	mu     sync.Mutex
	latest state.Fence
}

func (f *fence) admit(step state.Fence) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	// The record is read before the term, so that a restored cluster's record is never paired with its predecessor's term.
	facts := f.store.Facts()
	f.latest, err = facts.AdmitStep(f.latest, f.supervisor.Status().Member.Term, step)
	return err
}

func (a *Agent) share(ctx context.Context, step state.Fenced[state.ClusterState]) (state.ShareReply, error) {
	if step.Value.Displaces(a.State()) {
		a.store.Adopt(step.Value)
	}
	if err := a.fence.admit(step.Fence); err != nil {
		return state.ShareReply{}, err
	}
	if err := a.store.Confirm(step.Value); err != nil {
		return state.ShareReply{}, err
	}
	// The term is read after the write: if it is still the sender's, every later leader will find the write here.
	var member process.State
	if etcd, err := a.Member(); err == nil {
		member, _ = process.Await.Call(ctx, etcd, 0)
	}
	return state.ShareReply{Term: member.Term}, nil
}

func (a *Agent) join(ctx context.Context, step state.Fenced[state.Invitation]) error {
	if a.supervisor.Status().Phase != state.NoData {
		return fail.Stale.Errorf("%s is not waiting to join", a.Name())
	}
	leader, at := agentapi.CallerOf(ctx).Host, netip.AddrPortFrom(step.Value.Sponsor, a.State().Config.Ports.Peer)
	link, cancel := context.WithTimeout(ctx, a.State().Timing().MemberReport())
	defer cancel()
	if err := a.client.Handshake(link, leader, at); err != nil {
		return agentapi.BrokenLink(a.Name(), leader, "peer", at, err)
	}
	return a.supervisor.Invite(ctx, step)
}

func (a *Agent) hold(ctx context.Context, req state.HoldRequest) error {
	if err := a.fence.admit(req.Fence); err != nil {
		return err
	}
	etcd, err := a.Member()
	if err != nil {
		return err
	}
	return process.Hold.Send(ctx, etcd, req)
}

// memberOf returns the connection to the running member, if it is the one that a step means.
func (a *Agent) memberOf(id api.ID) (rpc.Conn, error) {
	if a.store.Record().MemberID != id {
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

func (a *Agent) restart(_ context.Context, step state.Fenced[state.MaintenanceRequest]) error {
	if _, err := a.memberOf(step.Value.Member); err != nil {
		return err
	}
	a.supervisor.Restart()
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
