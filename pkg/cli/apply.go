package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/render"
)

func applyCommand() *cobra.Command {
	var path string
	var change plan.Change
	cmd := clusterCommand(&cobra.Command{
		Use:   "apply --config FILE",
		Short: "Change the nodes or the policy of a running cluster",
		Long: "Change the nodes or the policy of a running cluster, and print the steps that will follow.\n" +
			"With the admin bundle it also writes the bundles of new nodes, beside the others.",
		Example: `  etcdpivot config get > cluster.yaml   # then edit it
  etcdpivot apply --config cluster.yaml --dry-run
  etcdpivot apply --config cluster.yaml
  etcdpivot apply --reissue cp-2        # its bundle is lost`,
	}, func(cmd *cobra.Command, b *bundle.Bundle, cluster *remote.Cluster) (err error) {
		if cmd.Flags().Changed("config") {
			if change.Config, err = readConfig(cmd, path, api.ForRunning); err != nil {
				return err
			}
		}
		// The root key is read first: a node that is enrolled but has no bundle would be waited for in vain.
		enroller, err := render.NewEnroller(b, cmp.Or(change.Config, b.Config()))
		if err != nil {
			return err
		}
		amended, err := cluster.Change(cmd.Context(), change)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		for i, step := range amended.Steps {
			fmt.Fprintf(out, "%2d. %s\n", i+1, step)
		}
		if change.DryRun {
			fmt.Fprintln(out, "This was a dry run; nothing was changed.")
			return nil
		}
		fmt.Fprintf(out, "The config is at version %d.\n", amended.Desired.Config.ResourceVersion)
		revoked := change.Reissue
		if change.RevokeBootstrap {
			revoked = append(revoked, api.BootstrapName)
		}
		for _, name := range revoked {
			fmt.Fprintf(out, "The bundle that %s had is revoked.\n", name)
		}
		written, err := enroller.Follow(amended.Desired)
		for _, dir := range written {
			fmt.Fprintf(out, "Copy %s to that host, and run \"etcdpivot install\" there.\n", dir)
		}
		if err != nil {
			return fail.Failed.Errorf("the cluster has the change, but the bundles could not be written: %w; mend that, and apply again", err)
		}
		return nil
	})
	cmd.Flags().StringVar(&path, "config", "", "the new config; - is standard input")
	cmd.Flags().StringSliceVar(&change.Reissue, "reissue", nil, "revoke the bundles of these `nodes`, and write new ones")
	cmd.Flags().BoolVar(&change.DryRun, "dry-run", false, "print the steps, and change nothing")
	cmd.Flags().BoolVar(&change.RevokeBootstrap, "revoke-bootstrap", false, "revoke the bootstrap host's bundle, once nothing there uses etcd any more")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 || firstGiven(cmd, "config", "reissue", "revoke-bootstrap") == "" {
			return errors.New("say what to change with --config FILE, --reissue NAME or --revoke-bootstrap")
		}
		return nil
	}
	return cmd
}
