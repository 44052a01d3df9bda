package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

const mayPauseUsage = "accept that lifting a NOSPACE alarm pauses service, as it does with a node down"

type defragOptions struct{ mayPause bool }

func (o *defragOptions) AddFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.mayPause, "yes", false, mayPauseUsage)
}

func defragCommand() *cobra.Command {
	var o defragOptions
	return clusterCommand(&cobra.Command{
		Use:   "defrag",
		Short: "Compact, defragment member by member, and lift a NOSPACE alarm",
		Long: "Compact, defragment member by member, and lift a NOSPACE alarm. Each member is drained first, and the leader goes last.\n" +
			"The cluster carries on with it if this command is stopped.",
		Example: "  etcdpivot defrag --timeout 30m",
	}, func(cmd *cobra.Command, cluster *admin.Cluster) error {
		result, err := cluster.Defragment(cmd.Context(), o.mayPause)
		if result != nil {
			defragText(cmd.OutOrStdout(), result.Before, result.After)
		}
		return err
	}, &o, new(timeoutFlag))
}

func defragText(w io.Writer, before, after api.Status) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "NAME\tBEFORE\tAFTER\tWON")
	for _, now := range after.Members {
		for _, was := range before.Members {
			if was.ID == now.ID && now.SizeBytes > 0 {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", now.Name, api.Size(was.SizeBytes), api.Size(now.SizeBytes), api.Size(max(was.SizeBytes-now.SizeBytes, 0)))
			}
		}
	}
}
