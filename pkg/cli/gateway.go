package cli

import (
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/gateway"
)

func gatewayCommand() *cobra.Command {
	var join joinFlag
	var listen netip.AddrPort
	var grace time.Duration
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Give this host's kube-apiserver one stable etcd address",
		Example: `  etcdpivot gateway &
  kube-apiserver --etcd-servers=https://127.0.0.1:2378 ...`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			serviceLog(cmd.ErrOrStderr())
			b, err := gateway.Open(assets(cmd))
			if err != nil {
				return err
			}
			return gateway.Run(cmd.Context(), gateway.Options{Bundle: b, Join: join, Listen: listen, GracePeriod: grace})
		},
	}
	join.addTo(cmd)
	cmd.Flags().DurationVar(&grace, "grace-period", 30*time.Second, "how long to go on after SIGTERM while clients are connected")
	cmd.Flags().TextVar(&listen, "listen", listen, "the `address:port` to listen on (default 127.0.0.1 and ports.gateway)")
	return cmd
}
