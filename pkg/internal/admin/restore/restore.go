// Package restore holds the workflows that replace the cluster with a new one, from a backup or from a survivor.
package restore

import (
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/snapshots"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	etcdrestore "github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Options say which snapshot replaces the cluster's data.
type Options struct {
	ReplaceOptions
	snapshots.Source
	// DataDir overrides the config's on a founding host.
	DataDir string
	// Verified is shown the snapshot once it has been checked.
	Verified func(*snapshot.Snapshot)
}

// Result says how a restore ended. Both fields are empty after a dry run.
type Result struct {
	// ClusterID is that of the new cluster, which serves.
	ClusterID api.ID
	// Founder is set instead if there was no cluster yet. That host will start the install from the snapshot.
	Founder string
}

// Restore replaces the cluster's data with a snapshot. On a founding host that has never been
// started, it stages the snapshot for the install instead.
func Restore(ctx context.Context, c *admin.Cluster, opts Options) (Result, error) {
	b := c.Bundle
	p, err := planRestore(ctx, c.Agents, opts.Hosts, b.HostName)
	if brandNew := !b.State.Cluster.Known() && !p.Before.State.Cluster.Known(); brandNew && b.HostName == b.Config().Founder() {
		return stageForInstall(ctx, c, opts)
	}
	if opts.From == snapshot.Stdin && opts.Confirm != nil && !opts.DryRun {
		return Result{}, fail.Invalid.Errorf("standard input holds the snapshot, and so cannot confirm the restore; pass --yes, or --dry-run")
	}
	warnOfUnnamedNodes(c, p)
	if err != nil {
		return Result{}, err
	}
	cfg := p.Before.State.Config
	snapshot, err := openForRestore(ctx, c, opts, p.Before)
	if err != nil {
		return Result{}, err
	}
	defer snapshot.Close()
	p.Quota = quotaFor(snapshot.Contents, cfg)
	if approved, err := opts.approve(p); !approved {
		return Result{}, err
	}
	update, finish := c.Report.Transfer("Sending to " + p.Restore.Host)
	err = p.stage(ctx, snapshot.Reader(), update)
	finish()
	if err != nil {
		return Result{}, err
	}
	id, err := replace(ctx, c, &p)
	return Result{ClusterID: id}, err
}

// quotaFor returns a quota with room for the snapshot's data, or 0 if the config's has enough.
func quotaFor(snapshot dbfile.Contents, cfg api.Cluster) api.Size {
	// NOSPACE is lifted only below this share of the quota.
	const fullPercent = 90
	cfg.Default()
	data := snapshot.LiveSize
	if m := cfg.Maintenance; m.Compaction.Mode == api.CompactionOff || !m.Defragmentation.On() {
		data = api.Size(snapshot.Size)
	}
	if data*100 < cfg.Storage.Quota*fullPercent {
		return 0
	}
	unit := api.MiB
	if data > api.GiB {
		unit = api.GiB
	}
	return (data*3/2 + unit - 1) / unit * unit
}

// stageForInstall puts the snapshot where this host will found the cluster from it. No data is lost, so it asks for no confirmation.
func stageForInstall(ctx context.Context, c *admin.Cluster, opts Options) (Result, error) {
	b, cfg := c.Bundle, c.Bundle.Config()
	dir := datadir.Of(cfg, b.HostName, opts.DataDir)
	if volume := cfg.VolumeOf(b.HostName).Type; volume != api.VolumeHostPath && b.HostName != api.BootstrapName {
		return Result{}, fail.Unsafe.Errorf("the pod of %s would not find the snapshot in its %s volume; install the cluster empty, and restore then", b.HostName, volume)
	}
	if contents := dir.Inspect(); contents.State != host.Empty {
		return Result{}, fail.Unsafe.Errorf("%s is not an empty data directory that can be used; \"etcdpivot doctor\" says why", dir.Data)
	}
	snapshot, err := openForRestore(ctx, c, opts, view.Observation{State: b.State})
	if err != nil {
		return Result{}, err
	}
	defer snapshot.Close()
	// The other hosts' bundles hold the quota too, so it cannot be raised from here.
	if quota := quotaFor(snapshot.Contents, *cfg); quota > 0 {
		field, _ := quota.MarshalText()
		return Result{}, fail.Unsafe.Errorf("nothing was changed: its data would leave no room in %s; set storage.quota to %s or more, and render the bundles again", cfg.Storage.Quota, field)
	}
	if opts.DryRun {
		return Result{}, nil
	}
	// The record is written first, so that a host which then lacks the snapshot does not found an empty cluster.
	if err := b.FoundingSnapshotFile().Write(opts.String()); err != nil {
		return Result{}, err
	}
	return Result{Founder: b.HostName}, etcdrestore.StageFounding(dir, snapshot.Reader())
}

// RecoverOptions say how a lost quorum is regained.
type RecoverOptions struct {
	ReplaceOptions
	// Compared is shown how far each survivor's log goes, even if the recovery is then refused.
	Compared func([]state.Position)
	// IgnoreBackups accepts the loss of the writes that only the backups hold.
	IgnoreBackups bool
}

// Recover starts a new cluster from the most advanced survivor's log, and returns its ID. A dry run returns 0.
func Recover(ctx context.Context, c *admin.Cluster, opts RecoverOptions) (api.ID, error) {
	p, err := planRecovery(ctx, c.Agents, opts.Hosts)
	warnOfUnnamedNodes(c, p)
	opts.Compared(p.Positions)
	if err != nil {
		return 0, err
	}
	if !opts.IgnoreBackups {
		if err := checkNoNewerBackup(ctx, c, p); err != nil {
			return 0, err
		}
	}
	if approved, err := opts.approve(p); !approved {
		return 0, err
	}
	return replace(ctx, c, &p)
}

// Lossless reports whether a recovery has compared every voter's log, and so loses no write.
func (p Plan) Lossless() bool {
	return len(p.hosts.Lost) == 0 && !slices.ContainsFunc(p.Positions, func(at state.Position) bool { return at.Problem != "" })
}
