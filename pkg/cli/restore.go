package cli

import (
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/progress"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/disaster"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/seed"
)

type restoreFlags struct {
	disasterFlags
	from, dataDir string
	identities    []string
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
		p, err := disaster.PlanRestore(cmd.Context(), cluster, flags.hosts, b.HostName)
		if brandNew := !b.Desired.Cluster.Known() && !p.Before.Desired.Cluster.Known(); brandNew && b.HostName == b.Config().Founder() {
			return flags.seedInstall(cmd, b)
		}
		if warnOfUnnamed(cmd.ErrOrStderr(), p); err != nil {
			return err
		}
		snapshot, err := flags.open(cmd)
		if err != nil {
			return err
		}
		defer snapshot.Close()
		cfg := p.Before.Desired.Config
		fmt.Fprintf(cmd.OutOrStdout(), "Every write to %s since then will be lost", cfg.Name)
		if newest := p.Before.Revision(); newest > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "; it is now at revision %d", newest)
		}
		fmt.Fprintf(cmd.OutOrStdout(), ".\n%s starts the new cluster. Each host sets its old data aside.\n", p.Seed.Host)
		if err := flags.confirm(cmd, cfg.Name); err != nil {
			return err
		}
		bar := progress.NewBar(cmd.ErrOrStderr(), "Sending to "+p.Seed.Host)
		err = p.Stage(cmd.Context(), snapshot.Reader(), bar.Set)
		if bar.Close(); err != nil {
			return err
		}
		return flags.commit(cmd, cluster, &p)
	})
	flags.addTo(cmd)
	cmd.Flags().StringVar(&flags.from, "from", "", "the snapshot: a path, or a file:// or s3:// URL")
	cmd.Flags().StringArrayVar(&flags.identities, "identity", nil, "a `file` of age private keys, for an encrypted snapshot (repeatable)")
	addDataDirFlag(cmd, &flags.dataDir)
	require(cmd, "from")
	return cmd
}

func (f *restoreFlags) open(cmd *cobra.Command) (*backup.Snapshot, error) {
	bar := progress.NewBar(cmd.ErrOrStderr(), "Verifying")
	s, err := backup.Open(cmd.Context(), f.from, f.identities, bar.Set)
	if bar.Close(); err != nil {
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The snapshot is sound: %d keys at revision %d, %s", s.Keys, s.Revision, api.Size(s.Size))
	if !s.Taken.IsZero() {
		fmt.Fprintf(cmd.OutOrStdout(), ", taken of cluster %s at %s", s.Cluster, s.Taken.Format(time.RFC3339))
	}
	fmt.Fprintln(cmd.OutOrStdout(), ".")
	return s, nil
}

// seedInstall loses nothing, and so asks nothing.
func (f *restoreFlags) seedInstall(cmd *cobra.Command, b *bundle.Bundle) error {
	dir := datadir.Of(b.Config(), b.HostName, f.dataDir)
	if volume := b.Config().VolumeOf(b.HostName).Type; volume != api.VolumeHostPath && b.HostName != api.BootstrapName {
		return fail.Unsafe.Errorf("the pod of %s would not find the snapshot in its %s volume; install the cluster empty, and restore then", b.HostName, volume)
	}
	if contents := dir.Inspect(); contents.State != datadir.Empty {
		return fail.Unsafe.Errorf("%s is not an empty data directory that can be used; \"etcdpivot doctor\" says why", dir.Data)
	}
	snapshot, err := f.open(cmd)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	if f.dryRun {
		return f.confirm(cmd, "")
	}
	// The note comes first, so that a host which does not find the snapshot founds no empty cluster.
	if err := b.SeedFile().Write(f.from); err != nil {
		return err
	}
	if err := seed.StageFounding(dir, snapshot.Reader()); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s will found the cluster from it. Go on with the install as usual.\n", b.HostName)
	return nil
}
