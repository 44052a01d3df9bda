package restore

import (
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

// inferNodes repairs a config that has lost track of the nodes, and returns those that it did not name.
// Going by such a config, the cluster would shrink, and hosts that could form a quorum would not be fenced.
func inferNodes(ctx context.Context, o view.Observation) (d state.ClusterState, unnamed []string) {
	if d = o.State; !d.Unconfirmed() {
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
			if node = (api.Node{Name: name}); len(cfg.MachineNetworks) == 0 {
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
