package cli

import (
	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

func configCommand() *cobra.Command {
	output := newOutputFlag("yaml", "json")
	return parent("config", "Read the config of a running cluster", clusterCommand(&cobra.Command{
		Use:     "get",
		Short:   "Print the running cluster's config, with the version that makes a later apply safe",
		Example: "  etcdpivot config get --assets prod/admin > cluster.yaml",
	}, func(cmd *cobra.Command, cluster *admin.Cluster) error {
		cfg, err := cluster.Config(cmd.Context())
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, cfg, nil)
	}, output))
}
