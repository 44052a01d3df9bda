package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

func unpublishCommand() *cobra.Command {
	var kubeconfig string
	cmd := clusterCommand(&cobra.Command{
		Use:     "unpublish",
		Short:   "Stop publishing, then delete the published objects, the Service last",
		Long:    "Stop publishing, then delete the published objects, the Service last.\nTo publish again, apply a config with publish.enabled: true.",
		Example: "  etcdpivot unpublish --assets prod/admin",
	}, func(cmd *cobra.Command, b *bundle.Bundle, cluster *remote.Cluster) error {
		if kubeconfig != "" {
			if _, err := publisher.Connect(kubeconfig, b.Config()); err != nil {
				return fail.Invalid.Wrap(err)
			}
		}
		amended, err := cluster.Change(cmd.Context(), state.Change{Unpublish: true})
		if err != nil {
			return err
		}
		cfg := &amended.State.Config
		if kubeconfig == "" {
			_, err = remote.InTurn(cmd.Context(), cluster, agentapi.Withdraw)
		} else {
			err = publisher.Withdraw(cmd.Context(), kubeconfig, cfg)
		}
		if err != nil {
			return fail.Failed.Errorf("publishing is off, but the objects remain: %w; run unpublish again, with --kubeconfig if no host has one", err)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Publishing is off, and %s/%s is gone.\n", cfg.Publish.Namespace, cfg.Publish.Name)
		return nil
	})
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "delete with this kubeconfig, rather than have a host do it")
	return cmd
}
