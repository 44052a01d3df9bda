package cli

import (
	"io"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/installer"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

func bootstrapCommand() *cobra.Command {
	var o hostOptions
	output := newResultFlag()
	return command(&cobra.Command{
		Use:   "bootstrap",
		Short: "Run the bootstrap member until the nodes have taken over",
		Long: "Run the bootstrap member until the nodes have taken over. It exits 0 only once the member's removal\n" +
			"is confirmed, so the host may then be destroyed. After any other end, run it again to go on.",
		Example: "  etcdpivot bootstrap --kubeconfig /etc/kubernetes/admin.conf --timeout 30m",
	}, func(cmd *cobra.Command, _ []string) error {
		view := progress.New(cmd.ErrOrStderr())
		log := serviceLog(view)
		// The view already shows what the routine log lines would say.
		if !klog.V(1).Enabled() {
			klog.SetOutputBySeverity("INFO", io.Discard)
		}
		ran := false
		err := installer.Bootstrap(cmd.Context(), installer.BootstrapOptions{
			Assets: assets(cmd), DataDir: o.dataDir.path, Kubeconfig: o.kubeconfig, Join: o.join, Log: log,
			Progress: func(stage api.Stage, waitingFor string) {
				ran = true
				view.Show(stage, waitingFor)
			},
			// The root's context ends on a signal, but not on --timeout.
			ShuttingDown: cmd.Root().Context().Done(),
		})
		if view.Close(); err != nil {
			return err
		}
		return writeChanged(cmd, output, ran, "The bootstrap member has been removed. This host may be destroyed.")
	}, &o, new(timeoutFlag), output)
}
