package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
)

type unpublishOptions struct{ kubeconfig string }

func (o *unpublishOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.kubeconfig, "kubeconfig", "", "delete with this kubeconfig, rather than have a host do it")
}

func unpublishCommand() *cobra.Command {
	var o unpublishOptions
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:     "unpublish",
		Short:   "Stop publishing, then delete the published objects, the Service last",
		Long:    "Stop publishing, then delete the published objects, the Service last.\nTo publish again, apply a config with publish.enabled: true.",
		Example: "  etcdpivot unpublish --assets prod/admin",
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		published, changed, err := cluster.Unpublish(cmd.Context(), c, o.kubeconfig)
		if err != nil {
			return err
		}
		return writeChanged(cmd, output, changed, fmt.Sprintf("Publishing is off, and %s/%s is gone.", published.Namespace, published.Name))
	}, &o, output)
}
