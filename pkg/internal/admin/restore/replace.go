package restore

import (
	"context"
	"fmt"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

// ReplaceOptions are shared by Restore and Recover, which both replace the cluster with a new one. Neither needs a
// leader. Nothing changes until one host has the new cluster state, and from then on the hosts finish by themselves.
type ReplaceOptions struct {
	Hosts
	// Review is shown the plan once every check has passed.
	Review func(Plan)
	// DryRun ends the workflow after Review.
	DryRun bool
	// Confirm is called after Review with the cluster's name. An error ends the workflow, and a nil Confirm asks nobody.
	Confirm func(cluster string) error
}

// approve reports whether the plan may be carried out.
func (o ReplaceOptions) approve(p Plan) (bool, error) {
	o.Review(p)
	if o.DryRun || o.Confirm == nil {
		return !o.DryRun, nil
	}
	err := o.Confirm(p.Before.State.Config.Name)
	return err == nil, err
}

// replace fences the old cluster, and returns the ID of the new one once that serves.
func replace(ctx context.Context, c *admin.Cluster, p *Plan) (api.ID, error) {
	id, err := p.commit(ctx)
	if err != nil {
		return 0, err
	}
	c.Report.Progress("The old cluster is fenced. The hosts now go on by themselves, even if this command is stopped.")
	_, err = c.Await(ctx, func(s api.Status) bool { return s.ClusterID == id && s.Is(api.ConditionAvailable) })
	return id, err
}

func warnOfUnnamedNodes(c *admin.Cluster, p Plan) {
	if len(p.Unnamed) == 0 {
		return
	}
	var nodes []string
	for _, n := range p.Before.State.Config.Nodes {
		nodes = append(nodes, n.Name)
	}
	c.Report.Warn(fmt.Sprintf(`the config that is left does not name %s, and so is out of date. The nodes are taken to be %s; check the rest afterwards with "etcdpivot config get".`,
		strings.Join(p.Unnamed, ", "), strings.Join(nodes, ", ")))
}
