package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func releaseCommand() *cobra.Command {
	return clusterCommand(&cobra.Command{
		Use:   "release",
		Short: "Let the hand-over begin, under bootstrap.removal: Manual",
		Example: `  etcdpivot wait --for condition=NodesServing
  etcdpivot release`,
	}, func(cmd *cobra.Command, _ *bundle.Bundle, cluster *remote.Cluster) error {
		if _, err := cluster.Change(cmd.Context(), state.Change{Release: true}); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Nothing holds the hand-over back any more.")
		return nil
	})
}
