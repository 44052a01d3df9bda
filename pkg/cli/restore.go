package cli

import (
	"cmp"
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
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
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
	result, err := restore.Restore(cmd.Context(), c, restore.Options{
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

func restorePlanText(w io.Writer, p restore.Plan) {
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

func recoverCommand() *cobra.Command {
	var o replaceOptions
	var ignoreBackups bool
	cmd := clusterCommand(&cobra.Command{
		Use:   "recover --lost NAMES",
		Short: "Regain a lost quorum from the most advanced survivor",
		Long: "Regain a lost quorum from the most advanced survivor, with all of its log. The cluster grows back as nodes return.\n" +
			"Bringing a lost node back with its data is better, since that loses nothing.",
		Example: `  etcdpivot recover --lost cp-2,cp-3 --dry-run
  etcdpivot recover --lost cp-2,cp-3
  etcdpivot recover --moved cp-1=10.0.0.21,cp-2=10.0.0.22   # after their addresses changed`,
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		id, err := restore.Recover(cmd.Context(), c, restore.RecoverOptions{
			ReplaceOptions: o.complete(cmd, recoveryPlanText),
			IgnoreBackups:  ignoreBackups,
			Compared:       func(positions []state.Position) { positionsText(o.output.aside(cmd), positions) },
		})
		if err != nil {
			return err
		}
		return o.print(cmd, restore.Result{ClusterID: id})
	}, &o, new(timeoutFlag))
	cmd.Flags().BoolVar(&ignoreBackups, "ignore-backups", false, "go on although the backups hold newer writes than the survivor")
	return cmd
}

func recoveryPlanText(w io.Writer, p restore.Plan) {
	fmt.Fprintf(w, "%s starts the new cluster with all of its log, which then grows back to %d nodes.\n", p.Restore.Host, len(p.Before.State.Config.Nodes))
	loss := "Writes that only the other voters held will be lost."
	if p.Lossless() {
		loss = "No write will be lost, since every voter's log was compared."
	}
	fmt.Fprintln(w, loss+" Each host sets its old data aside.")
	fmt.Fprintf(w, "Without a quorum, no majority can confirm that the values on %s are undamaged.\n", p.Restore.Host)
}

func positionsText(w io.Writer, positions []state.Position) {
	if len(positions) == 0 {
		return
	}
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "HOST\tTERM\tINDEX\tCOMMITTED\tPROBLEM")
	for _, p := range positions {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%s\n", p.Host, p.Term, p.Index, p.Committed, cmp.Or(p.Problem, p.Obstacle, "-"))
	}
}
