package cluster

import (
	"context"
	"errors"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Defragmented is the cluster's status on either side of a defragmentation.
type Defragmented struct{ Before, After api.Status }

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
	if _, err := c.Agents.Change(ctx, state.Change{Defrag: true, MayPause: mayPause}); err != nil {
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
		if why := plan.WhyNoDefragSpace(m.Name, api.Size(m.InUseBytes), api.Size(m.DiskFreeBytes), setAsideOn(after, m.Name)); why != "" && m.SizeBytes > 0 {
			left = append(left, errors.New(why))
		}
	}
	return &Defragmented{before, after}, errors.Join(left...)
}

func setAsideOn(s api.Status, host string) state.SetAside {
	for _, h := range s.Hosts {
		if h.Name == host {
			return state.SetAside{Paths: h.SetAside, Size: api.Size(h.SetAsideBytes)}
		}
	}
	return state.SetAside{}
}
