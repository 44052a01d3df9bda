// Package survey asks the other hosts what the verdict on a data directory needs to know.
package survey

import (
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// Hosts adds what the other hosts know to the facts. It stops at the first that has a quorum.
func Hosts(ctx context.Context, f host.Facts, client *agentapi.Client, join []string) host.Facts {
	if f.RestoreMayStart() {
		return f
	}
	ctx, cancel := context.WithTimeout(ctx, f.State.Timing().Silent())
	defer cancel()
	for answer := range agentapi.AskAll(ctx, client, agentapi.Contacts(f.State, join, f.Name), agentapi.Report, state.ReportRequest{}) {
		r := answer.Reply
		if fail.Denied.Is(answer.Err) {
			f.Revoked = true
			break
		}
		if answer.Err != nil || r.Name == f.Name || !r.State.Cluster.Known() {
			continue
		}
		f.Witness = r.Name
		if r.State.Newer(f.State) {
			f = f.Under(r.State)
		}
		if r.Member != nil && r.Member.Fresh && r.State.Cluster == f.State.Cluster {
			f.Quorum = &host.Quorum{Members: r.Member.Members}
			break
		}
		if r.State.Cluster == f.State.Cluster && slices.Contains([]state.Phase{state.Blocked, state.NoData, state.Retired}, r.Phase) {
			f.Stopped = append(f.Stopped, r.Name)
		}
		if f.RestoreMayStart() {
			break
		}
	}
	return f
}
