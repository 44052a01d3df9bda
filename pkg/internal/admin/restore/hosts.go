package restore

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// findMoved checks that each host answers at its new address, under its own name.
func (p *RestorePlan) findMoved(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, admin.CallTimeout)
	defer cancel()
	for _, h := range p.hosts.Moved {
		if _, err := agentapi.Report.Call(ctx, p.cluster.Client.To(h.Name, h.Address), state.ReportRequest{}); err != nil {
			return fail.Unsafe.Errorf("--moved: %s cannot be reached at %s (%w); check the address, and that etcdpivot runs there", h.Name, h.Address, agentapi.StableError(err))
		}
		p.cluster.Learn(h.Name, h.Address)
	}
	return nil
}

// withMoves puts the hosts at their new addresses. Each still reports its old one, since it goes by the config.
func withMoves(o view.Observation, moved []api.Node) (view.Observation, error) {
	if len(moved) == 0 {
		return o, nil
	}
	for _, h := range moved {
		o.State = o.State.WithAddress(h.Name, h.Address)
		for i := range o.Hosts {
			if o.Hosts[i].Name == h.Name {
				o.Hosts[i].Address = h.Address
			}
		}
	}
	if problems := o.State.Config.Validate(); len(problems) > 0 {
		return o, fail.Invalid.Errorf("--moved: with these addresses the config would be wrong (%s); name every host that has moved", problems.Error())
	}
	return o, nil
}
