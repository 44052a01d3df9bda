package cli

import (
	"bufio"
	"fmt"
	"strings"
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

// disasterFlags are those of the commands that replace the cluster.
type disasterFlags struct {
	lost        []string
	dryRun, yes bool
	timeout     timeoutFlag
}

func (f *disasterFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.lost, "lost", nil, "the `hosts` that are gone, or sure to stay off; start them again only one at a time, while the new cluster serves")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "say what would be done and lost, and change nothing")
	cmd.Flags().BoolVar(&f.yes, "yes", false, "do not ask")
	f.timeout.addTo(cmd)
}

// confirm ends the command unless it may go on. A dry run ends with success.
func (f *disasterFlags) confirm(cmd *cobra.Command, name string) error {
	if f.dryRun {
		fmt.Fprintln(cmd.OutOrStdout(), "This was a dry run; nothing was changed.")
		return exitCode(exitDone)
	}
	if f.yes {
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "To go on, type the cluster's name (%s): ", name)
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		typed <- strings.TrimSpace(line)
	}()
	select {
	case <-cmd.Context().Done():
	case line := <-typed:
		if line == name {
			return nil
		}
	}
	fmt.Fprintln(cmd.ErrOrStderr())
	return fail.Unsafe.Errorf("that was not confirmed, and nothing was changed; type the name, or pass --yes")
}

func (f *disasterFlags) commit(cmd *cobra.Command, cluster *remote.Cluster, p *disaster.Plan) error {
	ctx, cancel := f.timeout.limit(cmd.Context())
	defer cancel()
	id, err := p.Commit(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "The old cluster is fenced. The hosts now go on by themselves, even if this command is stopped.")
	serves := func(s api.Status) bool { return s.ClusterID == id && s.Is(api.ConditionAvailable) }
	if _, err := cluster.Await(ctx, serves, narrate(cmd.ErrOrStderr())); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The cluster serves again, as %s. The other nodes join it as they come; see \"etcdpivot status\".\n", id)
	return nil
}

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
		p, err := disaster.PlanRestore(cmd.Context(), cluster, flags.lost, b.HostName)
		if brandNew := !b.Desired.Cluster.Known() && !p.Before.Desired.Cluster.Known(); brandNew && b.HostName == b.Config().Founder() {
			return flags.seedInstall(cmd, b)
		}
		if err != nil {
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
