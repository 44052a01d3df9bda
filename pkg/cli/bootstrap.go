package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

func bootstrapCommand() *cobra.Command {
	var flags hostFlags
	var timeout timeoutFlag
	cmd := &cobra.Command{
		Use:   "bootstrap",
		Short: "Run the bootstrap member until the nodes have taken over",
		Long: "Run the bootstrap member until the nodes have taken over. It exits 0 only once the member's removal\n" +
			"is confirmed, so the host may then be destroyed. After any other end, run it again to go on.",
		Example: "  etcdpivot bootstrap --kubeconfig /etc/kubernetes/admin.conf --timeout 30m",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := agent.OpenBundle(assets(cmd), flags.dataDir)
			if err != nil {
				return err
			}
			if b.HostName != api.BootstrapName {
				return fail.Invalid.Errorf("%s is the bundle of the node %s; run \"etcdpivot node\" with it, which also founds the cluster under bootstrap.node", b.Dir, b.HostName)
			}
			view := progress.New(cmd.ErrOrStderr())
			a, err := flags.agent(cmd, b, serviceLog(view), nil)
			if err != nil {
				return err
			}
			ctx, cancel := timeout.limit(cmd.Context())
			defer cancel()
			if !a.AlreadyRetired() {
				if err := runBootstrap(ctx, a, view); err != nil {
					return err
				}
			}
			fmt.Fprintln(cmd.OutOrStdout(), "The bootstrap member has been removed. This host may be destroyed.")
			return nil
		},
	}
	flags.addTo(cmd)
	timeout.addTo(cmd)
	return cmd
}

func runBootstrap(ctx context.Context, a *agent.Agent, view *progress.View) error {
	// The view says what the routine lines would, and better.
	if !klog.V(1).Enabled() {
		klog.SetOutputBySeverity("INFO", io.Discard)
	}
	defer view.Close()
	view.Show(api.StageStartBootstrap, "")
	stop := view.Follow(ctx, a.Status)
	err := a.Run(ctx)
	if stop(); err != nil {
		return fmt.Errorf("%w at %s. Keep this host, and run the same command again to go on", context.Cause(ctx), remote.Summary(view.Last()))
	}
	if a.State().Installed {
		view.Show(api.StageComplete, "")
	}
	return nil
}
