package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

type restoreFlags struct {
	disasterFlags
	from, dataDir string
	reading       readFlags
}

func restoreCommand() *cobra.Command {
	var flags restoreFlags
	cmd := clusterCommand(&cobra.Command{
		Use:   "restore --from FILE_OR_URL",
		Short: "Replace the cluster's data with a snapshot",
		Long: "Replace the cluster's data with a snapshot. The config stays, and the old data is set aside on each host.\n" +
			"On a brand-new founding host, before it is started, it makes the snapshot the seed of the install instead.",
		Example: `  etcdpivot restore --from backups/SNAPSHOT.db --dry-run
  etcdpivot restore --from s3://bucket/prod/SNAPSHOT.db --lost cp-3 --yes`,
	}, func(cmd *cobra.Command, b *bundle.Bundle, cluster *remote.Cluster) error {
		p, err := admin.PlanRestore(cmd.Context(), cluster, flags.hosts, b.HostName)
		if brandNew := !b.State.Cluster.Known() && !p.Before.State.Cluster.Known(); brandNew && b.HostName == b.Config().Founder() {
			return flags.seedInstall(cmd, b)
		}
		if flags.from == backup.Stdin && !flags.yes && !flags.dryRun {
			return fail.Invalid.Errorf("standard input holds the snapshot, and so cannot confirm the restore; pass --yes, or --dry-run")
		}
		if warnOfUnnamed(cmd.ErrOrStderr(), p); err != nil {
			return err
		}
		cfg := p.Before.State.Config
		snapshot, err := flags.open(cmd, cfg.Name)
		if err != nil {
			return err
		}
		defer snapshot.Close()
		if err := checkSeedHost(p, snapshot.Contents); err != nil {
			return err
		}
		if p.Quota = quotaFor(snapshot.Contents, cfg); p.Quota > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "Its data would leave no room in %s, so storage.quota is raised to %s. Write that into your config file too.\n", cfg.Storage.Quota, p.Quota)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Every write to %s since then will be lost", cfg.Name)
		if newest := p.Before.Revision(); newest > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "; it is now at revision %d", newest)
		}
		fmt.Fprintf(cmd.OutOrStdout(), ".\n%s starts the new cluster. Each host sets its old data aside.\n", p.Restore.Host)
		if err := flags.confirm(cmd, cfg.Name); err != nil {
			return err
		}
		bar := progress.NewBar(cmd.ErrOrStderr(), "Sending to "+p.Restore.Host)
		err = p.Stage(cmd.Context(), snapshot.Reader(), bar.Set)
		if bar.Close(); err != nil {
			return err
		}
		return flags.commit(cmd, cluster, &p)
	})
	flags.addTo(cmd)
	cmd.Flags().StringVar(&flags.from, "from", "", "the snapshot: a path, a file:// or s3:// URL, or - for standard input")
	flags.reading.addTo(cmd)
	addDataDirFlag(cmd, &flags.dataDir)
	require(cmd, "from")
	return cmd
}

func (f *restoreFlags) open(cmd *cobra.Command, cluster string) (*backup.Snapshot, error) {
	// No room is kept for a member that is about to be replaced, so that a tight disk does not stop the rescue.
	s, err := f.reading.open(cmd, f.from, f.dryRun)
	if err != nil {
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The snapshot is sound: %d keys at revision %d, %s", s.Keys, s.Revision, api.Size(s.Size))
	if !s.Taken.IsZero() {
		fmt.Fprintf(cmd.OutOrStdout(), ", taken of cluster %s at %s", s.Cluster, s.Taken.Format(time.RFC3339))
	}
	fmt.Fprintln(cmd.OutOrStdout(), ".")
	if s.Cluster != "" && !backup.SameCluster(s.Cluster, cluster) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Warning: by its name the snapshot is of cluster %s, and this is %s.\n", s.Cluster, cluster)
	}
	describeMending(cmd.OutOrStdout(), s.Contents)
	return s, nil
}

// checkSeedHost refuses what the first release's agent would restore as it is. That one reports no data directory.
func checkSeedHost(p admin.RestorePlan, snapshot backup.Contents) error {
	if seed := p.Before.Host(p.Restore.Host).Report; seed.DataDir == "" && (snapshot.AuthEnabled || snapshot.Downgrading) {
		return fail.Unsafe.Errorf("nothing was changed: %s runs etcdpivot %s, which cannot mend this snapshot; upgrade the hosts first", seed.Name, seed.Version)
	}
	return nil
}

// quotaFor returns a quota with room for the snapshot's data, or 0 if the config's has enough.
func quotaFor(snapshot backup.Contents, cfg api.Cluster) api.Size {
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

// seedInstall loses nothing, and so asks nothing.
func (f *restoreFlags) seedInstall(cmd *cobra.Command, b *bundle.Bundle) error {
	dir := datadir.Of(b.Config(), b.HostName, f.dataDir)
	if volume := b.Config().VolumeOf(b.HostName).Type; volume != api.VolumeHostPath && b.HostName != api.BootstrapName {
		return fail.Unsafe.Errorf("the pod of %s would not find the snapshot in its %s volume; install the cluster empty, and restore then", b.HostName, volume)
	}
	if contents := dir.Inspect(); contents.State != host.Empty {
		return fail.Unsafe.Errorf("%s is not an empty data directory that can be used; \"etcdpivot doctor\" says why", dir.Data)
	}
	snapshot, err := f.open(cmd, b.Config().Name)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	// The other hosts' bundles hold the quota too, so it cannot be raised from here.
	if quota := quotaFor(snapshot.Contents, *b.Config()); quota > 0 {
		field, _ := quota.MarshalText()
		return fail.Unsafe.Errorf("nothing was changed: its data would leave no room in %s; set storage.quota to %s or more, and render the bundles again", b.Config().Storage.Quota, field)
	}
	if f.dryRun {
		return f.confirm(cmd, "")
	}
	// The note comes first, so that a host which does not find the snapshot founds no empty cluster.
	if err := b.FoundingSnapshotFile().Write(f.from); err != nil {
		return err
	}
	if err := restore.StageFounding(dir, snapshot.Reader()); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s will found the cluster from it. Go on with the install as usual.\n", b.HostName)
	return nil
}
