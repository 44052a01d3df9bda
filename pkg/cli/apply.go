package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
)

type applyOptions struct {
	cluster.ApplyOptions
	configPath string
	wait       bool
	output     *outputFlag
}

func (o *applyOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.configPath, "config", "", "the new config; - is standard input")
	fs.StringSliceVar(&o.Reissue, "reissue", nil, "revoke the bundles of these `nodes`, and write new ones")
	fs.BoolVar(&o.DryRun, "dry-run", false, "print the config's diff and the steps, and change nothing")
	fs.BoolVar(&o.RevokeBootstrap, "revoke-bootstrap", false, "revoke the bootstrap host's bundle now, without waiting until it is unused")
	fs.BoolVar(&o.wait, "wait", false, "return only once the cluster is UpToDate")
	fs.BoolVar(&o.Yes, "yes", false, mayPauseUsage+", and that a revocation cuts off consumers")
}

func applyCommand() *cobra.Command {
	o := applyOptions{output: newResultFlag()}
	return clusterCommand(&cobra.Command{
		Use:   "apply --config FILE",
		Short: "Change the nodes or the policy of a running cluster",
		Long: "Change the nodes or the policy of a running cluster, and print the steps that will follow.\n" +
			"With the admin bundle it also writes the bundles of new nodes, beside the others.",
		Example: `  etcdpivot config get > cluster.yaml   # then edit it
  etcdpivot apply --config cluster.yaml --dry-run
  etcdpivot apply --config cluster.yaml --wait
  etcdpivot apply --reissue cp-2        # its bundle is lost`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 || firstGiven(cmd, "config", "reissue", "revoke-bootstrap") == "" {
				return errors.New("say what to change with --config FILE, --reissue NAME or --revoke-bootstrap")
			}
			return nil
		},
	}, o.run, &o, o.output, new(timeoutFlag))
}

func (o *applyOptions) run(cmd *cobra.Command, c *admin.Cluster) (err error) {
	if cmd.Flags().Changed("config") {
		if o.Config, err = readConfig(cmd, o.configPath, api.ForRunning); err != nil {
			return err
		}
	}
	applied, err := cluster.Apply(cmd.Context(), c, o.ApplyOptions)
	if applied != nil {
		err = cmp.Or(err, write(cmd.OutOrStdout(), o.output, applied, o.print))
	}
	if err != nil || !o.wait || o.DryRun {
		return err
	}
	if err := cluster.WaitForRollout(cmd.Context(), c, applied); err != nil {
		return err
	}
	fmt.Fprintln(o.output.aside(cmd), "The cluster is up to date.")
	return nil
}

func (o *applyOptions) print(w io.Writer, applied *cluster.Applied) {
	if o.DryRun {
		fmt.Fprint(w, cmp.Or(applied.Diff, "The config would stay as it is.\n"))
	}
	printSteps(w, applied.Steps)
	if o.DryRun {
		fmt.Fprintln(w, dryRunText)
		return
	}
	fmt.Fprintf(w, "The config is at version %d.\n", applied.Version)
	for _, name := range applied.Revoked {
		fmt.Fprintf(w, "The bundle that %s had is revoked.\n", name)
	}
	for _, dir := range applied.Written {
		fmt.Fprintf(w, "Copy %s to that host, and run \"etcdpivot install\" there.\n", dir)
	}
}
