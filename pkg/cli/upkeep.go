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
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

const mayPauseUsage = "accept that lifting a NOSPACE alarm pauses service, as it does with a node down"

type defragOptions struct{ mayPause bool }

func (o *defragOptions) AddFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.mayPause, "yes", false, mayPauseUsage)
}

func defragCommand() *cobra.Command {
	var o defragOptions
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:   "defrag",
		Short: "Compact, defragment member by member, and lift a NOSPACE alarm",
		Long: "Compact, defragment member by member, and lift a NOSPACE alarm. Each member is drained first, and the leader goes last.\n" +
			"The cluster carries on with it if this command is stopped.",
		Example: "  etcdpivot defrag --timeout 30m",
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		result, err := cluster.Defragment(cmd.Context(), c, o.mayPause)
		if result == nil {
			return err
		}
		return cmp.Or(err, write(cmd.OutOrStdout(), output, result, defragText))
	}, &o, output, new(timeoutFlag))
}

func defragText(w io.Writer, r *cluster.Defragmented) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "NAME\tBEFORE\tAFTER\tWON")
	for _, m := range r.Members {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", m.Name, api.Size(m.BeforeBytes), api.Size(m.AfterBytes), api.Size(max(m.BeforeBytes-m.AfterBytes, 0)))
	}
}

func setAsideCommand() *cobra.Command {
	var dataDir dataDirFlag
	output := newResultFlag()
	return command(&cobra.Command{
		Use:   "set-aside LABEL",
		Short: "Let this host's agent move data out of the way that it has refused to touch",
		Long: "Let this host's agent move data out of the way that it has refused to touch. LABEL is the one in its message.\n" +
			"Nothing is deleted, and the agent still keeps what may be this cluster's last copy.",
		Example: "  sudo etcdpivot set-aside 5f0c1d22a7b39e41",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New(`give one LABEL, as "etcdpivot status" shows it`)
			}
			return nil
		},
	}, func(cmd *cobra.Command, args []string) error {
		path, hasData, err := machines.SetAside(target(cmd), dataDir.path, args[0])
		switch {
		case err != nil:
			return err
		case hasData:
			return writeChanged(cmd, output, true, fmt.Sprintf("If the agent cannot use the data in %s, it will move it to %s/ there.", path, datadir.SetAsideDir))
		}
		return writeChanged(cmd, output, false, path+" holds no data.")
	}, &dataDir, output)
}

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
