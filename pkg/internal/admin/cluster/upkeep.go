package cluster

import (
	"context"
	"errors"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Defragmented is the result of a defragmentation.
type Defragmented struct {
	// Changed is always true, because it also compacts.
	Changed bool                 `json:"changed"`
	Members []DefragmentedMember `json:"members"`
}

// DefragmentedMember has the size of a member's database on either side of a defragmentation.
type DefragmentedMember struct {
	Name        string `json:"name"`
	BeforeBytes int64  `json:"beforeBytes"`
	AfterBytes  int64  `json:"afterBytes"`
}

func compareSizes(before, after api.Status) *Defragmented {
	result := &Defragmented{Changed: true}
	for _, now := range after.Members {
		for _, was := range before.Members {
			if was.ID == now.ID && now.SizeBytes > 0 {
				result.Members = append(result.Members, DefragmentedMember{now.Name, was.SizeBytes, now.SizeBytes})
			}
		}
	}
	return result
}

// Defragment compacts, defragments member by member, and lifts a NOSPACE alarm. With mayPause it accepts that
// lifting the alarm pauses service. If an alarm remains or a member was skipped, it returns the result beside the error.
func Defragment(ctx context.Context, c *admin.Cluster, mayPause bool) (*Defragmented, error) {
	before, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	if len(before.Members) == 1 {
		c.Report.Progress("There is only one member, so service pauses while it is defragmented.")
	}
	if _, err := c.Agents.Change(ctx, change.Request{Operations: []change.Operation{change.Defrag{}}, Consent: mayPause}); err != nil {
		return nil, err
	}
	after, err := c.Await(ctx, func(s api.Status) bool { return !s.Defragmenting && s.Is(api.ConditionAvailable) })
	if err != nil {
		return nil, err
	}
	var left []error
	if len(after.Alarms) > 0 {
		left = append(left, errors.New(after.Condition(api.ConditionDegraded).Message))
	}
	for _, m := range after.Members {
		if why := plan.WhyNoDefragSpace(m.Name, api.Size(m.InUseBytes), api.Size(m.DiskFreeBytes), setAsideOn(after, m.Name)); why != nil && m.SizeBytes > 0 {
			left = append(left, why)
		}
	}
	return compareSizes(before, after), errors.Join(left...)
}

func setAsideOn(s api.Status, host string) state.SetAside {
	for _, h := range s.Hosts {
		if h.Name == host {
			return state.SetAside{Paths: h.SetAside, Size: api.Size(h.SetAsideBytes)}
		}
	}
	return state.SetAside{}
}

// Release lets the hand-over begin under bootstrap.removal: Manual. It reports whether that changed anything.
func Release(ctx context.Context, c *admin.Cluster) (bool, error) {
	reply, err := c.Agents.Change(ctx, change.Of(change.Release{}))
	return reply.Changed, err
}

// Unpublish turns publishing off, deletes the published objects, and returns the settings that named them and whether publishing was on.
// A host deletes them, unless a kubeconfig is given.
func Unpublish(ctx context.Context, c *admin.Cluster, kubeconfig string) (_ api.Publish, changed bool, _ error) {
	if kubeconfig != "" {
		if _, err := publisher.Connect(kubeconfig, c.Bundle.PublisherTokenFile(), c.Bundle.Config()); err != nil {
			return api.Publish{}, false, fail.Invalid.Wrap(err)
		}
	}
	reply, err := c.Agents.Change(ctx, change.Of(change.Unpublish{}))
	if err != nil {
		return api.Publish{}, false, err
	}
	if kubeconfig == "" {
		_, err = remote.AskAny(ctx, c.Agents, agentapi.Withdraw, rpc.None{})
	} else {
		err = publisher.Withdraw(ctx, kubeconfig, c.Bundle.PublisherTokenFile(), &reply.State.Config)
	}
	if err != nil {
		return api.Publish{}, reply.Changed, fail.Failed.Errorf("publishing is off, but the objects remain: %w; run unpublish again, with --kubeconfig if no host has one", err)
	}
	return reply.State.Config.Publish, reply.Changed, nil
}
