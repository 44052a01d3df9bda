package cluster

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Unpublish turns publishing off, deletes the published objects, and returns the settings that named them and whether publishing was on.
// A host deletes them, unless a kubeconfig is given.
func Unpublish(ctx context.Context, c *admin.Cluster, kubeconfig string) (_ api.Publish, changed bool, _ error) {
	if kubeconfig != "" {
		if _, err := publisher.Connect(kubeconfig, c.Bundle.PublisherTokenFile(), c.Bundle.Config()); err != nil {
			return api.Publish{}, false, fail.Invalid.Wrap(err)
		}
	}
	reply, err := c.Agents.Change(ctx, state.Change{Unpublish: true})
	if err != nil {
		return api.Publish{}, false, err
	}
	if kubeconfig == "" {
		_, err = remote.InTurn(ctx, c.Agents, agentapi.Withdraw, rpc.None{})
	} else {
		err = publisher.Withdraw(ctx, kubeconfig, c.Bundle.PublisherTokenFile(), &reply.State.Config)
	}
	if err != nil {
		return api.Publish{}, reply.Changed, fail.Failed.Errorf("publishing is off, but the objects remain: %w; run unpublish again, with --kubeconfig if no host has one", err)
	}
	return reply.State.Config.Publish, reply.Changed, nil
}
