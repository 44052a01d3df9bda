package cluster

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Release lets the hand-over begin under bootstrap.removal: Manual. It reports whether that changed anything.
func Release(ctx context.Context, c *admin.Cluster) (bool, error) {
	reply, err := c.Agents.Change(ctx, state.Change{Release: true})
	return reply.Changed, err
}
