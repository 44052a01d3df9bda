package restore

import (
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

// findMoved checks that each host answers at its new address, under its own name.
func (p *Plan) findMoved(ctx context.Context) error {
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

// inferNodes repairs a config that has lost track of the nodes, and returns those that it did not name.
// Going by such a config, the cluster would shrink, and hosts that could form a quorum would not be fenced.
func inferNodes(ctx context.Context, o view.Observation) (d state.ClusterState, unnamed []string) {
	d = o.State
	if !d.Unconfirmed() {
		return d, nil
	}
	found, err := replicas.OfNodes(ctx, status.Of(o), nil, nil)
	if err != nil || found.Source == replicas.None {
		return d, nil
	}
	decided := slices.IndexFunc(found.Evidence, func(e replicas.Evidence) bool { return e.Source == found.Source })
	cfg := d.Config
	cfg.Nodes = nil
	for _, name := range found.Evidence[decided].Counted {
		node, named := d.Config.Node(name)
		if !named {
			address := o.Host(name).Address
			if m, member := o.MemberOn(name); member {
				address = m.Address
			}
			node = (api.Node{Name: name})
			if len(cfg.MachineNetworks) == 0 {
				node.Address = address
			}
			e := d.Enrolment(name)
			e.Address = address
			d, unnamed = d.WithEnrolment(e), append(unnamed, name)
		}
		cfg.Nodes = append(cfg.Nodes, node)
	}
	// An even number of nodes fails validation. The cluster was then growing or shrinking, and nothing says which.
	if len(unnamed) > 0 && len(cfg.Validate()) == 0 {
		d = d.WithConfig(cfg)
	}
	return d, unnamed
}

// Hosts holds what only the operator knows about the hosts.
type Hosts struct {
	// Lost are gone, or sure to stay off.
	Lost []string
	// Moved have new addresses.
	Moved []api.Node
}
