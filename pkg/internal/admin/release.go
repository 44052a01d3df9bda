package admin

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Release lets the hand-over begin under bootstrap.removal: Manual.
func (c *Cluster) Release(ctx context.Context) error {
	_, err := c.agents.Change(ctx, state.Change{Release: true})
	return err
}
