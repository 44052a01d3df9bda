package restore

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	etcdrestore "github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/server"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/rescue"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// Plan is a replacement of the cluster that has been checked, and not begun.
type Plan struct {
	// Before is what the hosts said.
	Before view.Observation
	// Restore names the host that starts the new cluster.
	Restore state.Restore
	// Positions are the survivors' logs, for a recovery.
	Positions []state.Position
	// Unnamed are the nodes that etcd knows and that a damaged config did not.
	Unnamed []string
	// Quota, if set, is the least storage.quota that the new cluster needs for its data.
	Quota api.Size

	cluster *remote.Cluster
	hosts   Hosts
}

// planRestore checks that the cluster can be fenced, and picks a host, the preferred one if it can.
func planRestore(ctx context.Context, cluster *remote.Cluster, hosts Hosts, preferred string) (p Plan, err error) {
	p.cluster, p.hosts = cluster, hosts
	if p.Before, err = p.observe(ctx); err != nil {
		return p, err
	}
	if p.Restore, err = rescue.PlanFence(p.Before, hosts.Lost); err != nil {
		return p, err
	}
	host, err := rescue.RestoreHost(p.Before, preferred, hosts.Lost...)
	p.Restore.Host, p.Restore.Address = host.Name, host.Address
	return p, err
}

// planRecovery asks each host how far its log goes. It returns those positions even if it refuses the recovery.
func planRecovery(ctx context.Context, cluster *remote.Cluster, hosts Hosts) (p Plan, err error) {
	p.cluster, p.hosts = cluster, hosts
	if p.Before, err = p.observe(ctx); err != nil {
		return p, err
	}
	if !p.Before.Quorum {
		for answer := range agentapi.AskAll(ctx, cluster.Client, remote.Answering(p.Before), agentapi.Locate, rpc.None{}) {
			if answer.Err != nil {
				return p, fmt.Errorf("%s: %w; nothing was changed", answer.From, answer.Err)
			}
			p.Positions = append(p.Positions, answer.Reply)
		}
		slices.SortFunc(p.Positions, func(a, b state.Position) int { return cmp.Compare(a.Host, b.Host) })
	}
	p.Restore, err = rescue.PlanRecovery(p.Before, hosts.Lost, p.Positions)
	return p, err
}

func (p *Plan) observe(ctx context.Context) (view.Observation, error) {
	if err := p.findMoved(ctx); err != nil {
		return view.Observation{}, err
	}
	o, err := p.cluster.Observe(ctx)
	if err != nil {
		return o, err
	}
	o.State, p.Unnamed = inferNodes(ctx, o)
	return withMoves(o, p.hosts.Moved)
}

// replan checks the plan again, because the voters may have changed while the operator confirmed or the snapshot was sent.
func (p *Plan) replan(ctx context.Context) error {
	var now Plan
	var err error
	if p.Restore.Digest == "" {
		now, err = planRecovery(ctx, p.cluster, p.hosts)
	} else {
		now, err = planRestore(ctx, p.cluster, p.hosts, p.Restore.Host)
	}
	switch cluster := now.Before.State.Cluster; {
	case cluster.Known() && cluster != p.Before.State.Cluster:
		return fail.Unsafe.Errorf("another restore has begun meanwhile, and this one changed nothing")
	case err != nil:
		return fmt.Errorf("nothing was changed: %w", err)
	case now.Restore.Host != p.Restore.Host:
		return fail.Unsafe.Errorf("nothing was changed, for %s is no longer the host to start the new cluster on; run this again", p.Restore.Host)
	}
	now.Restore.Digest = p.Restore.Digest
	p.Before, p.Restore = now.Before, now.Restore
	return nil
}

// stage sends a verified snapshot to the host that starts the new cluster, which checks it once more.
func (p *Plan) stage(ctx context.Context, snapshot *io.SectionReader, report func(done, total int64)) (err error) {
	if p.Restore.Digest, err = etcdrestore.Digest(snapshot); err != nil {
		return err
	}
	content := progress.Reader(snapshot, snapshot.Size(), report)
	if err := agentapi.Stage.Send(ctx, p.cluster.Client.To(p.Restore.Host, p.Restore.Address), p.Restore.Digest, snapshot.Size(), content); err != nil {
		return fmt.Errorf("nothing was changed, for %s did not take the snapshot: %w", p.Restore.Host, err)
	}
	return nil
}

// commit fences the old cluster, and returns the ID of the new one.
func (p *Plan) commit(ctx context.Context) (api.ID, error) {
	if err := p.replan(ctx); err != nil {
		return 0, err
	}
	now := p.Before
	p.Restore.Token, p.Restore.Revision = rand.Text(), etcdrestore.Revision(rescue.NewestRevision(now), time.Now())
	id, _, err := server.FoundingIDs(process.Host{Name: p.Restore.Host, Address: p.Restore.Address, Ports: now.State.Config.Ports}, p.Restore.Token)
	if err != nil {
		return 0, err
	}
	if cfg := now.State.Config; cfg.Storage.Quota < p.Quota {
		cfg.Storage.Quota = p.Quota
		now.State = now.State.WithConfig(cfg)
	}
	d := state.RestoreRequest{ClusterState: now.State.Restored(p.Restore, id, time.Now())}
	ctx, cancel := context.WithTimeout(ctx, admin.CallTimeout)
	defer cancel()
	fault.Point("staged")
	if err := agentapi.BeginRestore.Send(ctx, p.cluster.Client.To(p.Restore.Host, p.Restore.Address), d); fail.Unsafe.Is(err) {
		return 0, err
	} else if err != nil {
		return 0, fmt.Errorf("%s: %w; if \"etcdpivot status\" shows cluster %s it goes on by itself, and otherwise nothing was changed", p.Restore.Host, err, id)
	}
	fault.Point("committed")
	// The hosts tell each other too, so one that misses this call is no failure.
	for answer := range agentapi.AskAll(ctx, p.cluster.Client, remote.Answering(p.Before), agentapi.BeginRestore, d) {
		klog.V(1).InfoS("Fenced a host", "host", answer.From, "err", answer.Err)
	}
	return id, nil
}
