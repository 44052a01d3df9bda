package cli

import (
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/gateway"
)

type gatewayOptions struct{ gateway.Options }

func (o *gatewayOptions) AddFlags(fs *pflag.FlagSet) {
	(*joinFlag)(&o.Join).AddFlags(fs)
	fs.DurationVar(&o.GracePeriod, "grace-period", 30*time.Second, "how long to go on after SIGTERM while clients are connected")
	fs.TextVar(&o.Listen, "listen", netip.AddrPort{}, "the `address:port` to listen on (default 127.0.0.1 and ports.gateway)")
}

func gatewayCommand() *cobra.Command {
	var o gatewayOptions
	return command(&cobra.Command{
		Use:   "gateway",
		Short: "Give this host's kube-apiserver one stable etcd address",
		Example: `  etcdpivot gateway &
  kube-apiserver --etcd-servers=https://127.0.0.1:2378 ...`,
	}, func(cmd *cobra.Command, _ []string) (err error) {
		serviceLog(cmd.ErrOrStderr())
		if o.Bundle, err = gateway.Open(assets(cmd)); err != nil {
			return err
		}
		return gateway.Run(cmd.Context(), o.Options)
	}, &o)
}
