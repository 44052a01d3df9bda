package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Status returns the cluster's status, which may come from an agent's cache.
func (c *Cluster) Status(ctx context.Context) (api.Status, error) { return c.Agents.Status(ctx) }

// FreshStatus returns a status that was observed after the call began, so a program may act on it.
func (c *Cluster) FreshStatus(ctx context.Context) (api.Status, error) {
	return c.Agents.FreshStatus(ctx)
}

// History returns the last steps that the cluster took.
func (c *Cluster) History(ctx context.Context) ([]api.Event, error) {
	return remote.AskAny(ctx, c.Agents, agentapi.History, rpc.None{})
}

// Watch calls changed with the status, or with the reason why there is none, each time that differs from the last.
// It returns when ctx ends, when changed fails, or on an error that asking again cannot cure.
func (c *Cluster) Watch(ctx context.Context, changed func(api.Status, error) error) error {
	var last string
	for ; ctx.Err() == nil; wake.Sleep(ctx, remote.PollInterval) {
		status, err := c.Status(ctx)
		if remote.Incurable(err) {
			return err
		}
		if now := fmt.Sprint(err, fingerprint(status)); now != last && ctx.Err() == nil {
			if err := changed(status, err); err != nil {
				return err
			}
			last = now
		}
	}
	return nil
}

// fingerprint encodes a status without the fields that change on every read.
func fingerprint(s api.Status) string {
	s.ObservedAt, s.ObservedBy, s.Members = time.Time{}, "", slices.Clone(s.Members)
	for i := range s.Members {
		s.Members[i].SizeBytes, s.Members[i].InUseBytes, s.Members[i].DiskFreeBytes = 0, 0, 0
	}
	// BackedUp says when the archive falls behind.
	s.Archive = nil
	text, _ := json.Marshal(s)
	return string(text)
}

// Config returns the config that the cluster runs with.
func (c *Cluster) Config(ctx context.Context) (api.Cluster, error) {
	o, err := c.Agents.Observe(ctx)
	return o.State.Config, err
}
