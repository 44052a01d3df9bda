package supervisor

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// lingerLimit leaves the rest of a pod's grace period for the stop itself.
	lingerLimit = 15 * time.Second
	lingerLook  = 200 * time.Millisecond
	// stopLimit is for etcd's own stop, after the longest drain.
	stopLimit = 6 * time.Second
)

// stopMember takes the path of every planned disruption: leadership first, then the clients.
func (s *Supervisor) stopMember(ctx context.Context, p *process.Process) {
	ctx = context.WithoutCancel(ctx)
	select {
	case <-s.cfg.Shutdown:
		s.linger(ctx)
	default:
	}
	s.setPhase(state.Stopping, nil)
	s.resign(ctx)
	ctx, cancel := context.WithTimeout(ctx, s.store.State().Timing().Stalled()+stopLimit)
	defer cancel()
	// A leader that is stopping too may have chosen this member just now. Once drained it is chosen no more.
	if process.Drain.Send(ctx, p.Conn, rpc.None{}) == nil {
		s.resign(ctx)
	}
	if err := process.Stop.Send(ctx, p.Conn, rpc.None{}); err != nil {
		klog.V(1).InfoS("The member did not confirm its stop", "reason", err)
	}
	select {
	case <-p.Exited():
	case <-ctx.Done():
		p.Kill()
	}
}

func (s *Supervisor) resign(ctx context.Context) {
	if s.Status().Member.Leads {
		s.cfg.Resign(ctx)
	}
}

// linger keeps a member that the quorum cannot do without until the clients have gone. When a whole
// cluster or its only node shuts down, kube-apiserver is told at the same moment, and still has requests to finish.
func (s *Supervisor) linger(ctx context.Context) {
	s.update(func(status *Status) { status.Terminating = true })
	ctx, cancel := context.WithTimeout(ctx, lingerLimit)
	defer cancel()
	// One look may fall between a client's leaving a drained member and its reaching the next.
	for idle, told := 0, false; ; {
		o := s.cfg.Observe(ctx)
		idle++
		if plan.HasClients(o) {
			idle = 0
		}
		if !plan.Indispensable(o, s.store.Name()) || idle > 1 {
			return
		}
		if idle == 0 && !told {
			told = true
			klog.Warningf("Service ends with this member, so it stops once its clients have gone, or after %s", lingerLimit)
		}
		if !wake.Sleep(ctx, lingerLook) {
			return
		}
	}
}
