package cli

import (
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
	"github.com/etcdpivot/etcdpivot/pkg/internal/gateway"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
)

type gatewayOptions struct{ gateway.Options }

func (o *gatewayOptions) AddFlags(fs *pflag.FlagSet) {
	(*joinFlag)(&o.Join).AddFlags(fs)
	fs.DurationVar(&o.GracePeriod, "grace-period", 30*time.Second, "how long to go on after SIGTERM while clients are connected")
	fs.TextVar(&o.Listen, "listen", netip.AddrPort{}, "the `address:port` to listen on (default 127.0.0.1 and ports.gateway)")
}

func gatewayCommand() *cobra.Command {
	var o gatewayOptions
	cmd := command(&cobra.Command{
		Use:   "gateway",
		Short: "Give this host's kube-apiserver one stable etcd address",
		Example: `  etcdpivot gateway &
  kube-apiserver --etcd-servers=https://127.0.0.1:2378 ...`,
	}, func(cmd *cobra.Command, _ []string) (err error) {
		serviceLog(cmd.ErrOrStderr())
		if o.Bundle, err = gateway.Open(assets(cmd)); err != nil {
			return err
		}
		logsink.Configure(o.Bundle.Config().Log)
		return gateway.Run(cmd.Context(), o.Options)
	}, &o)
	cmd.AddCommand(gatewayReplaceCommand())
	return cmd
}

type gatewayReplaceOptions struct {
	swap.Options
	output *outputFlag
}

func (o *gatewayReplaceOptions) AddFlags(fs *pflag.FlagSet) {
	o.output.AddFlags(fs)
	fs.BoolVar(&o.MayPause, "yes", false, "accept a pause in service, with one node or with clients other than this host's kube-apiserver")
	fs.BoolVar(&o.DryRun, "dry-run", false, "say whether the gateway would be replaced, and change nothing")
}

func gatewayReplaceCommand() *cobra.Command {
	o := gatewayReplaceOptions{output: newResultFlag()}
	return command(&cobra.Command{
		Use:   "replace",
		Short: "Restart this host's gateway with the config's gatewayImage, or with the installed binary",
		Long: "Stop this host's kube-apiserver gracefully, restart the gateway with the config's gatewayImage or the installed\n" +
			"binary, and start kube-apiserver again. The node is cordoned meanwhile, so it may be run on all nodes at once.",
		Example: "  sudo etcdpivot gateway replace",
	}, func(cmd *cobra.Command, _ []string) error {
		result, err := machines.ReplaceGateway(cmd.Context(), target(cmd), o.Options)
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), o.output, result, func(w io.Writer, r machines.GatewayReplacement) {
			switch {
			case !r.Changed:
				fmt.Fprintf(w, "The gateway on %s is up to date.\n", r.Host)
			case o.DryRun:
				fmt.Fprintf(w, "The gateway on %s would be replaced.\n%s\n", r.Host, dryRunText)
			default:
				fmt.Fprintf(w, "The gateway on %s has been replaced.\n", r.Host)
			}
		})
	}, &o, new(timeoutFlag))
}
