package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/bindata"
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

func configCommand() *cobra.Command {
	return parent("config", "Start a config, check one, or read that of a running cluster", configGetCommand(), configInitCommand(), configValidateCommand())
}

func configGetCommand() *cobra.Command {
	output := newOutputFlag("yaml", "json")
	return clusterCommand(&cobra.Command{
		Use:     "get",
		Short:   "Print the running cluster's config, with the version that makes a later apply safe",
		Example: "  etcdpivot config get --assets prod/admin > cluster.yaml",
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		cfg, err := c.Config(cmd.Context())
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, cfg, nil)
	}, output)
}

func configInitCommand() *cobra.Command {
	return command(&cobra.Command{
		Use:     "init",
		Short:   "Print a commented starter config, which needs only its addresses",
		Example: "  etcdpivot config init > cluster.yaml",
	}, func(cmd *cobra.Command, _ []string) error {
		_, err := fmt.Fprint(cmd.OutOrStdout(), bindata.StarterConfig)
		return err
	})
}

type configValidateOptions struct {
	path    string
	running bool
}

func (o *configValidateOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.path, "config", "", "the config, in YAML or JSON; - is standard input")
	fs.BoolVar(&o.running, "running", false, "the config is for apply, and so needs no founding host")
	require(fs, "config")
}

func configValidateCommand() *cobra.Command {
	var o configValidateOptions
	return command(&cobra.Command{
		Use:     "validate --config FILE",
		Short:   "Check a config without a cluster, and exit 2 if it has problems",
		Example: "  etcdpivot config validate --config cluster.yaml",
	}, func(cmd *cobra.Command, _ []string) error {
		purpose := api.ForInstall
		if o.running {
			purpose = api.ForRunning
		}
		if _, err := readConfig(cmd, o.path, purpose); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "The config is valid.")
		return nil
	}, &o)
}
