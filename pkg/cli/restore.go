package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/snapshots"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/rescue"
)

type restoreOptions struct {
	replaceOptions
	source  sourceOptions
	dataDir dataDirFlag
}

func (o *restoreOptions) AddFlags(fs *pflag.FlagSet) {
	o.replaceOptions.AddFlags(fs)
	o.source.AddFlags(fs)
	o.dataDir.AddFlags(fs)
}

func restoreCommand() *cobra.Command {
	var o restoreOptions
	return clusterCommand(&cobra.Command{
		Use:   "restore --from FILE_OR_URL | --at TIME | --revision N",
		Short: "Replace the cluster's data with a backup",
		Long: "Replace the cluster's data with a backup. The config stays, and the old data is set aside on each host.\n" +
			"--at takes that point of the archive, or else the newest snapshot from before it, whichever node has it.\n" +
			"Another cluster's backup is refused, unless --cluster names that cluster.\n" +
			"On a brand-new founding host, before it is started, it has the install start from the snapshot instead.",
		Example: `  etcdpivot restore --at latest --dry-run
  etcdpivot restore --from s3://bucket/prod/SNAPSHOT.db --lost cp-3 --yes
  etcdpivot restore --store s3://bucket/prod --at -10m --dry-run`,
		Args: cobra.MatchAll(cobra.NoArgs, o.source.check),
	}, o.run, &o, new(timeoutFlag))
}

func (o *restoreOptions) run(cmd *cobra.Command, c *admin.Cluster) error {
	source, err := o.source.complete(cmd)
	if err != nil {
		return err
	}
	result, err := restore.Restore(cmd.Context(), c, restore.RestoreOptions{
		ReplaceOptions: o.complete(cmd, restorePlanText),
		Source:         source,
		DataDir:        o.dataDir.path,
		Verified:       func(s *snapshot.Snapshot) { soundSnapshotText(o.output.aside(cmd), s) },
	})
	if err != nil {
		return err
	}
	return o.print(cmd, result)
}

func soundSnapshotText(w io.Writer, s *snapshot.Snapshot) {
	defer restoreChangesText(w, s.Contents)
	if s.Replayed != nil {
		fmt.Fprintln(w, snapshots.DescribeReplay(s.Contents))
		return
	}
	fmt.Fprintf(w, "The snapshot is sound: %d keys at revision %d, %s", s.Keys, s.Revision, api.Size(s.Size))
	if !s.Taken.IsZero() {
		fmt.Fprintf(w, ", taken of cluster %s at %s", s.Cluster, s.Taken.Format(time.RFC3339))
	}
	fmt.Fprintln(w, ".")
	if s.Location != "" {
		fmt.Fprintf(w, "It is read from %s.\n", s.Location)
	}
}

func restorePlanText(w io.Writer, p restore.RestorePlan) {
	cfg := p.Before.State.Config
	if p.Quota > 0 {
		fmt.Fprintf(w, "Its data would leave no room in %s, so storage.quota is raised to %s. Write that into your config file too.\n", cfg.Storage.Quota, p.Quota)
	}
	fmt.Fprintf(w, "Every write to %s since then will be lost", cfg.Name)
	if newest := rescue.NewestRevision(p.Before); newest > 0 {
		fmt.Fprintf(w, "; it is now at revision %d", newest)
	}
	fmt.Fprintf(w, ".\n%s starts the new cluster. Each host sets its old data aside.\n", p.Restore.Host)
}
