package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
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
		return cmp.Or(err, write(cmd.OutOrStdout(), output, defragResultOf(result), defragText))
	}, &o, output, new(timeoutFlag))
}

type defragResult struct {
	// Changed is always true, because the command also compacts.
	Changed bool                 `json:"changed"`
	Members []defragmentedMember `json:"members"`
}

type defragmentedMember struct {
	Name        string `json:"name"`
	BeforeBytes int64  `json:"beforeBytes"`
	AfterBytes  int64  `json:"afterBytes"`
}

func defragResultOf(d *cluster.Defragmented) defragResult {
	result := defragResult{Changed: true}
	for _, now := range d.After.Members {
		for _, was := range d.Before.Members {
			if was.ID == now.ID && now.SizeBytes > 0 {
				result.Members = append(result.Members, defragmentedMember{now.Name, was.SizeBytes, now.SizeBytes})
			}
		}
	}
	return result
}

func defragText(w io.Writer, r defragResult) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "NAME\tBEFORE\tAFTER\tWON")
	for _, m := range r.Members {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", m.Name, api.Size(m.BeforeBytes), api.Size(m.AfterBytes), api.Size(max(m.BeforeBytes-m.AfterBytes, 0)))
	}
}
