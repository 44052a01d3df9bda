package cli

import (
	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
)

func configCommand() *cobra.Command {
	get := &cobra.Command{
		Use:     "get",
		Short:   "Print the running cluster's config, with the version that makes a later apply safe",
		Example: "  etcdpivot config get --assets prod/admin > cluster.yaml",
	}
	output := addOutputFlag(get, "yaml", "json")
	return parent("config", "Read the config of a running cluster", clusterCommand(get, func(cmd *cobra.Command, _ *bundle.Bundle, cluster *remote.Cluster) error {
		o, err := cluster.Observe(cmd.Context())
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, o.State.Config, nil)
	}))
}
