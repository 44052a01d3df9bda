package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

func releaseCommand() *cobra.Command {
	return clusterCommand(&cobra.Command{
		Use:   "release",
		Short: "Let the hand-over begin, under bootstrap.removal: Manual",
		Example: `  etcdpivot wait --for condition=NodesServing
  etcdpivot release`,
	}, func(cmd *cobra.Command, cluster *admin.Cluster) error {
		if err := cluster.Release(cmd.Context()); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Nothing holds the hand-over back any more.")
		return nil
	})
}
