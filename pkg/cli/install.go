package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/installer"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

type installOptions struct{ install.Options }

func (o *installOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Root, "root", "/", "install into the file system mounted here, and start nothing")
	fs.StringVar(&o.Binary, "binary", "", "under the runtime Systemd, install this etcdpivot instead of the running one")
	fs.BoolVar(&o.MayPause, "yes", false, "with a bundle from adopt, accept a pause in service if the quorum cannot spare the member")
}

func installCommand() *cobra.Command {
	var o installOptions
	output := newResultFlag()
	return command(&cobra.Command{
		Use:   "install",
		Short: "Copy a host's bundle to its place, and put its static pods or systemd units in force",
		Long: "Copy a host's bundle to its place, and put its static pods or systemd units in force.\n" +
			"With a bundle from adopt, it takes over the host's stock member and switches its kube-apiserver to the gateway.",
		Example: "  sudo etcdpivot install --assets prod/hosts/cp-1",
	}, func(cmd *cobra.Command, _ []string) error {
		installed, err := machines.Install(cmd.Context(), target(cmd), o.Options)
		if len(installed.Files) == 0 {
			return err
		}
		return cmp.Or(err, write(cmd.OutOrStdout(), output, installed, func(w io.Writer, i machines.Installed) { fmt.Fprintln(w, strings.Join(i.Files, "\n")) }))
	}, &o, output, new(timeoutFlag))
}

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
		view.Close()
		if err != nil {
			return err
		}
		return writeChanged(cmd, output, ran, "The bootstrap member has been removed. This host may be destroyed.")
	}, &o, new(timeoutFlag), output)
}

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
