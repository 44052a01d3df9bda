package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func defragCommand() *cobra.Command {
	var timeout timeoutFlag
	change := state.Change{Defrag: true}
	cmd := clusterCommand(&cobra.Command{
		Use:   "defrag",
		Short: "Compact, defragment member by member, and lift a NOSPACE alarm",
		Long: "Compact, defragment member by member, and lift a NOSPACE alarm. Each member is drained first, and the leader goes last.\n" +
			"The cluster carries on with it if this command is stopped.",
		Example: "  etcdpivot defrag --timeout 30m",
	}, func(cmd *cobra.Command, _ *bundle.Bundle, cluster *remote.Cluster) error {
		ctx, cancel := timeout.limit(cmd.Context())
		defer cancel()
		before, err := cluster.Status(ctx)
		if err != nil {
			return err
		}
		if len(before.Members) == 1 {
			fmt.Fprintln(cmd.ErrOrStderr(), "There is only one member, so service pauses while it is defragmented.")
		}
		if _, err := cluster.Change(ctx, change); err != nil {
			return err
		}
		after, err := cluster.Await(ctx, func(s api.Status) bool {
			return !s.Defragmenting && s.Is(api.ConditionAvailable)
		}, narrate(cmd.ErrOrStderr()))
		if err != nil {
			return err
		}
		return defragResult(cmd.OutOrStdout(), before, after)
	})
	timeout.addTo(cmd)
	addPauseFlag(cmd, &change)
	return cmd
}

func defragResult(w io.Writer, before, after api.Status) error {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "NAME\tBEFORE\tAFTER\tWON")
	for _, now := range after.Members {
		for _, was := range before.Members {
			if was.ID == now.ID && now.SizeBytes > 0 {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", now.Name, api.Size(was.SizeBytes), api.Size(now.SizeBytes), api.Size(max(was.SizeBytes-now.SizeBytes, 0)))
			}
		}
	}
	var left []error
	if len(after.Alarms) > 0 {
		left = append(left, errors.New(after.Condition(api.ConditionDegraded).Message))
	}
	for _, m := range after.Members {
		if why := plan.WhyNoCopy(m.Name, api.Size(m.InUseBytes), api.Size(m.DiskFreeBytes)); why != "" && m.SizeBytes > 0 {
			left = append(left, errors.New(why))
		}
	}
	return errors.Join(left...)
}

func addPauseFlag(cmd *cobra.Command, change *state.Change) {
	cmd.Flags().BoolVar(&change.MayPause, "yes", false, "accept that lifting a NOSPACE alarm pauses service, as it does with a node down")
}
