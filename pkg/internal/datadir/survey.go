package datadir

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

const surveyTimeout = 2 * time.Second

// Of returns a host's directory. A dataDir that is not empty overrides the config's.
func Of(cfg *api.Cluster, host, dataDir string) Dir {
	volume := cfg.VolumeOf(host)
	return Dir{Data: cmp.Or(dataDir, volume.DataDir), WALRoot: volume.WALDir}
}

// Survey adds what the other hosts know to the facts. It stops at the first that has a quorum.
func (f Facts) Survey(ctx context.Context, client *wire.Client, join []string) Facts {
	if f.isSeed() && f.fenced() {
		return f
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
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
			f.Desired = r.Desired
		}
		if r.Member != nil && r.Member.Fresh && r.Desired.Cluster == f.Desired.Cluster {
			f.Quorum = &Quorum{Cluster: r.Desired.Cluster, Members: r.Member.Members}
			break
		}
		if r.Desired.Cluster == f.Desired.Cluster && slices.Contains([]plan.Phase{plan.Blocked, plan.Vacant, plan.Retired}, r.Phase) {
			f.Stopped = append(f.Stopped, r.Name)
		}
		if f.isSeed() && f.fenced() {
			break
		}
	}
	return f
}
