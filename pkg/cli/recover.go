package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func recoverCommand() *cobra.Command {
	var flags disasterFlags
	cmd := clusterCommand(&cobra.Command{
		Use:   "recover --lost NAMES",
		Short: "Regain a lost quorum from the most advanced survivor",
		Long: "Regain a lost quorum from the most advanced survivor, with all of its log. The cluster grows back as nodes return.\n" +
			"Bringing a lost node back with its data is better, since that loses nothing.",
		Example: `  etcdpivot recover --lost cp-2,cp-3 --dry-run
  etcdpivot recover --lost cp-2,cp-3
  etcdpivot recover --moved cp-1=10.0.0.21,cp-2=10.0.0.22   # after their addresses changed`,
	}, func(cmd *cobra.Command, _ *bundle.Bundle, cluster *remote.Cluster) error {
		p, err := admin.PlanRecovery(cmd.Context(), cluster, flags.hosts)
		warnOfUnnamed(cmd.ErrOrStderr(), p)
		if positionsText(cmd.OutOrStdout(), p.Positions); err != nil {
			return err
		}
		cfg := p.Before.State.Config
		fmt.Fprintf(cmd.OutOrStdout(), "%s starts the new cluster with all of its log, which then grows back to %d nodes.\n", p.Restore.Host, len(cfg.Nodes))
		loss := "Writes that only the other voters held will be lost."
		if len(flags.hosts.Lost) == 0 && !slices.ContainsFunc(p.Positions, func(at state.Position) bool { return at.Problem != "" }) {
			loss = "No write will be lost, since every voter's log was compared."
		}
		fmt.Fprintln(cmd.OutOrStdout(), loss+" Each host sets its old data aside.")
		if err := flags.confirm(cmd, cfg.Name); err != nil {
			return err
		}
		return flags.commit(cmd, cluster, &p)
	})
	flags.addTo(cmd)
	return cmd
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
