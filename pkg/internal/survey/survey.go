// Package survey asks the other hosts what the verdict on a data directory needs to know.
package survey

import (
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

// Hosts adds what the other hosts know to the facts. It stops at the first that has a quorum.
func Hosts(ctx context.Context, f datadir.Facts, client *wire.Client, join []string) datadir.Facts {
	if f.SeedMayStart() {
		return f
	}
	ctx, cancel := context.WithTimeout(ctx, f.Desired.Timing().Silent())
	defer cancel()
	for answer := range wire.AskAll(ctx, client, wire.Contacts(f.Desired, join, f.Host), wire.Report, wire.ReportRequest{}) {
		r := answer.Reply
		if fail.Denied.Is(answer.Err) {
			f.Revoked = true
			break
		}
		if answer.Err != nil || r.Name == f.Host || !r.Desired.Cluster.Known() {
			continue
		}
		f.Witness = r.Name
		if r.Desired.Newer(f.Desired) {
			f = f.Under(r.Desired)
		}
		if r.Member != nil && r.Member.Fresh && r.Desired.Cluster == f.Desired.Cluster {
			f.Quorum = &datadir.Quorum{Members: r.Member.Members}
			break
		}
		if r.Desired.Cluster == f.Desired.Cluster && slices.Contains([]plan.Phase{plan.Blocked, plan.Vacant, plan.Retired}, r.Phase) {
			f.Stopped = append(f.Stopped, r.Name)
		}
		if f.SeedMayStart() {
			break
		}
	}
	return f
}
