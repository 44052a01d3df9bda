package agent

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// This file has what an agent says to a founder that may be outside the cluster, and to a host that has left it.

// speaksForCluster is true on the leader, and on every host with data while there is no quorum.
func (a *Agent) speaksForCluster() bool {
	s := a.supervisor.Status()
	return s.HasData && s.Phase != state.Retired && (s.Member.Leads || !s.Member.Fresh)
}

func (a *Agent) claim(ctx context.Context, where string, claim state.Claim) error {
	return agentapi.Claim.Send(ctx, a.anyHost.ToAny(where), claim)
}

func (a *Agent) hearClaim(ctx context.Context, claim state.Claim) error {
	id := agentapi.CallerOf(ctx)
	if id.Role != pki.RoleHost {
		return fail.Denied.Errorf("only a host speaks for a cluster")
	}
	if err := pki.AccessOf(a.State()).CheckRevoked(id); err != nil {
		return err
	}
	claim.Host = id.Host
	a.store.Hear(claim, a.check(id) == nil)
	return nil
}

// confirmRemoval tells a caller nothing but whether its own data is still needed.
func (a *Agent) confirmRemoval(ctx context.Context, member api.ID) (state.Identity, error) {
	o := a.observe(ctx)
	return o.State.Cluster, plan.RiskOfErasing(o, agentapi.CallerOf(ctx).Host, member)
}
