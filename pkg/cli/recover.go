package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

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
		return o.print(cmd, restore.Restored{ClusterID: id})
	}, &o, new(timeoutFlag))
	cmd.Flags().BoolVar(&ignoreBackups, "ignore-backups", false, "go on although the backups hold newer writes than the survivor")
	return cmd
}

func recoveryPlanText(w io.Writer, p restore.RestorePlan) {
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
