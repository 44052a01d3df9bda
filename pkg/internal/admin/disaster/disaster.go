// Package disaster is the side of restore and recover that runs in the command. It needs no leader.
// Nothing changes until one host has the new cluster state, and from then on the hosts finish by themselves.
package disaster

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
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/server"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/meter"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// callTimeout is for a host that has just answered.
const callTimeout = 5 * time.Second

// Plan is a replacement of the cluster that has been checked, and not begun.
type Plan struct {
	// Before is what the hosts said.
	Before plan.Observation
	Seed   state.Restore
	// Positions are the survivors' logs, for a recovery.
	Positions []state.Position
	// Unnamed are the nodes that etcd knows and that a damaged config did not.
	Unnamed []string
	// Quota, if set, is the least storage.quota that the new cluster needs for its data.
	Quota api.Size

	cluster *remote.Cluster
	hosts   Hosts
}

// Hosts is what the operator knows of the hosts, and the cluster does not.
type Hosts struct {
	// Lost are gone, or sure to stay off.
	Lost []string
	// Moved have new addresses.
	Moved []api.Node
}

// PlanRestore checks that the cluster can be fenced, and picks a host, the preferred one if it can.
func PlanRestore(ctx context.Context, cluster *remote.Cluster, hosts Hosts, preferred string) (p Plan, err error) {
	p.cluster, p.hosts = cluster, hosts
	if p.Before, err = p.observe(ctx); err != nil {
		return p, err
	}
	if p.Seed, err = p.Before.PlanFence(hosts.Lost); err != nil {
		return p, err
	}
	host, err := p.Before.RestoreHost(preferred)
	p.Seed.Host, p.Seed.Address = host.Name, host.Address
	return p, err
}

// PlanRecovery asks each host how far its log goes. The positions are there even if it refuses.
func PlanRecovery(ctx context.Context, cluster *remote.Cluster, hosts Hosts) (p Plan, err error) {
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
	p.Seed, err = p.Before.PlanRecovery(hosts.Lost, p.Positions)
	return p, err
}

func (p *Plan) observe(ctx context.Context) (plan.Observation, error) {
	if err := p.findMoved(ctx); err != nil {
		return plan.Observation{}, err
	}
	o, err := p.cluster.Observe(ctx)
	if err != nil {
		return o, err
	}
	o.State, p.Unnamed = inferNodes(ctx, o)
	return withMoves(o, p.hosts.Moved)
}

// replan counts the fence against the voters of now, which may have changed while the operator thought or the snapshot was sent.
func (p *Plan) replan(ctx context.Context) error {
	var now Plan
	var err error
	if p.Seed.Digest == "" {
		now, err = PlanRecovery(ctx, p.cluster, p.hosts)
	} else {
		now, err = PlanRestore(ctx, p.cluster, p.hosts, p.Seed.Host)
	}
	switch cluster := now.Before.State.Cluster; {
	case cluster.Known() && cluster != p.Before.State.Cluster:
		return fail.Unsafe.Errorf("another restore has begun meanwhile, and this one changed nothing")
	case err != nil:
		return fmt.Errorf("nothing was changed: %w", err)
	case now.Seed.Host != p.Seed.Host:
		return fail.Unsafe.Errorf("nothing was changed, for %s is no longer the host to start the new cluster on; run this again", p.Seed.Host)
	}
	now.Seed.Digest = p.Seed.Digest
	p.Before, p.Seed = now.Before, now.Seed
	return nil
}

// Stage sends a verified snapshot to the seed's host, which checks it once more.
func (p *Plan) Stage(ctx context.Context, snapshot *io.SectionReader, report func(done, total int64)) (err error) {
	if p.Seed.Digest, err = restore.Digest(snapshot); err != nil {
		return err
	}
	content := meter.Reader(snapshot, snapshot.Size(), report)
	if err := agentapi.Stage.Send(ctx, p.cluster.Client.To(p.Seed.Host, p.Seed.Address), p.Seed.Digest, snapshot.Size(), content); err != nil {
		return fmt.Errorf("nothing was changed, for %s did not take the snapshot: %w", p.Seed.Host, err)
	}
	return nil
}

// Commit fences the old cluster, and returns the ID of the new one.
func (p *Plan) Commit(ctx context.Context) (api.ID, error) {
	if err := p.replan(ctx); err != nil {
		return 0, err
	}
	now := p.Before
	p.Seed.Token, p.Seed.Revision = rand.Text(), restore.Revision(now.Revision(), time.Now())
	id, _, err := server.FoundingIDs(process.Host{Name: p.Seed.Host, Address: p.Seed.Address, Ports: now.State.Config.Ports}, p.Seed.Token)
	if err != nil {
		return 0, err
	}
	if cfg := now.State.Config; cfg.Storage.Quota < p.Quota {
		cfg.Storage.Quota = p.Quota
		now.State = now.State.WithConfig(cfg)
	}
	d := state.RestoreRequest{ClusterState: now.State.Restored(p.Seed, id, time.Now()), Understands: state.Understood()}
	begin := agentapi.BeginRestoreFor(d.ClusterState)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fault.Point("staged")
	if err := begin.Send(ctx, p.cluster.Client.To(p.Seed.Host, p.Seed.Address), d); fail.Unsafe.Is(err) {
		return 0, err
	} else if err != nil {
		return 0, fmt.Errorf("%s: %w; if \"etcdpivot status\" shows cluster %s it goes on by itself, and otherwise nothing was changed", p.Seed.Host, err, id)
	}
	fault.Point("committed")
	// The hosts tell each other too, so one that misses this call is no failure.
	for answer := range agentapi.AskAll(ctx, p.cluster.Client, remote.Answering(p.Before), begin, d) {
		klog.V(1).InfoS("Fenced a host", "host", answer.From, "err", answer.Err)
	}
	return id, nil
}
