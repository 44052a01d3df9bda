package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func renderCommand() *cobra.Command {
	var config, dir string
	cmd := &cobra.Command{
		Use:     "render --config FILE --out DIR",
		Short:   "Validate a config, and write a bundle for the administrator and for each host",
		Long:    "Validate a config, and write a bundle for the administrator and for each host.\nA rerun keeps the keys that are there.",
		Example: "  etcdpivot render --config cluster.yaml --out prod",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dir == "" {
				return fail.Invalid.Errorf("--out is empty; name a directory")
			}
			file, err := readConfig(cmd, config, api.ForInstall)
			if err != nil {
				return err
			}
			out := render.Out(dir)
			cfg, err := file.over(runningConfig(out))
			if err != nil {
				return err
			}
			if err := out.All(cfg); err != nil {
				return err
			}
			warnOfEnds(cmd.ErrOrStderr(), out.Admin().AdminCertificates())
			if out.Overridden(*cfg) {
				fmt.Fprintln(cmd.ErrOrStderr(), `Warning: this directory's cluster runs with another config, which only apply changes; "etcdpivot config get" prints it`)
			}
			table := newTable(cmd.OutOrStdout())
			fmt.Fprintf(table, "%s\tkeep it safe: it holds the root key\n", out.Admin())
			for _, host := range cfg.Hosts() {
				fmt.Fprintf(table, "%s\tcopy it to that host, and run \"etcdpivot install\" there\n", out.Host(host.Name))
			}
			fmt.Fprintf(table, "%s\tfor kubeadm's ClusterConfiguration\n%s\tapply it once the API is up\n", out.Kubeadm(), out.RBAC())
			if cfg.Backup.CronJob.Schedule != "" {
				fmt.Fprintf(table, "%s\tapply it too, for backups away from the members\n%s\tand this, which opens all of etcd's data\n", out.CronJob(), out.CronJobSecret())
			}
			return table.Flush()
		},
	}
	cmd.Flags().StringVar(&config, "config", "", "the config, in YAML or JSON; - is standard input")
	cmd.Flags().StringVar(&dir, "out", "", "the directory to write to")
	require(cmd, "config", "out")
	return cmd
}

// runningConfig returns the config of the cluster that was installed from this directory, if its admin bundle has seen one.
func runningConfig(out render.Out) *api.Cluster {
	b, err := bundle.Open(string(out.Admin()))
	if err != nil {
		return nil
	}
	if pin, _ := b.PinFile().ReadOrZero(); pin.Lineage == 0 && !b.State.Cluster.Known() {
		return nil
	}
	return b.Config()
}
