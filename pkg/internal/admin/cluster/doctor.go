package cluster

import (
	"cmp"
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/doctor"
)

// Doctor checks this host before an install, or every host of a running cluster.
// A dataDir or kubeconfig that is not empty overrides the config's.
func Doctor(ctx context.Context, t admin.Target, dataDir, kubeconfig string) ([]api.Finding, error) {
	b, err := t.OpenBundle(ctx)
	if err != nil {
		return nil, err
	}
	local := doctor.Host{Bundle: b, Dir: admin.DataDirOf(b, dataDir), Join: t.Join, Kubeconfig: cmp.Or(kubeconfig, b.Config().Publish.Kubeconfig)}
	c, err := t.ConnectWith(b)
	if err != nil {
		return doctor.Unusable(local, err), nil
	}
	defer c.Close()
	local.Client = c.Agents.Client
	status, statusErr := c.Status(ctx)
	return doctor.Examine(ctx, local, status, statusErr), nil
}
