package cli

import (
	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
)

func releaseCommand() *cobra.Command {
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:   "release",
		Short: "Let the hand-over begin, under bootstrap.removal: Manual",
		Example: `  etcdpivot wait --for condition=NodesServing
  etcdpivot release`,
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		changed, err := cluster.Release(cmd.Context(), c)
		if err != nil {
			return err
		}
		return writeChanged(cmd, output, changed, "Nothing holds the hand-over back any more.")
	}, output)
}
