package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

type statusOptions struct {
	watch, check, history bool
	output                *outputFlag
}

func (o *statusOptions) AddFlags(fs *pflag.FlagSet) {
	o.output.AddFlags(fs)
	fs.BoolVarP(&o.watch, "watch", "w", false, "print again after each change")
	fs.BoolVar(&o.check, "check", false, "exit 1 unless the cluster is installed and healthy")
	fs.BoolVar(&o.history, "history", false, "show the last 100 steps instead")
}

func statusCommand() *cobra.Command {
	o := statusOptions{output: newOutputFlag("text", "wide", "json", "yaml")}
	cmd := clusterCommand(&cobra.Command{
		Use:   "status",
		Short: "Show what is wrong and what to do about it, and then the stage and the members",
		Example: `  etcdpivot status --assets prod/admin
  etcdpivot status -o wide
  etcdpivot status -o json | jq -r .stage
  etcdpivot status --check || echo "needs a look"`,
	}, o.run, &o)
	cmd.MarkFlagsMutuallyExclusive("watch", "check", "history")
	return cmd
}

func (o *statusOptions) run(cmd *cobra.Command, cluster *admin.Cluster) error {
	read := cluster.Status
	switch {
	case o.watch:
		return o.printChanges(cmd, cluster)
	case o.history:
		events, err := cluster.History(cmd.Context())
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), o.output, events, historyText)
	case o.check:
		read = cluster.FreshStatus
	}
	status, err := read(cmd.Context())
	if err == nil {
		err = write(cmd.OutOrStdout(), o.output, status, o.text)
	}
	if why := status.Unhealthy(); err == nil && o.check && why != "" {
		return errors.New("not healthy: " + why)
	}
	return err
}

func (o *statusOptions) printChanges(cmd *cobra.Command, cluster *admin.Cluster) error {
	var changes int
	return cluster.Watch(cmd.Context(), func(status api.Status, failure error) error {
		if changes++; failure != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), failure)
			return nil
		}
		if changes > 1 && o.output.value != "json" {
			fmt.Fprintln(cmd.OutOrStdout(), "---")
		}
		return write(cmd.OutOrStdout(), o.output, status, o.text)
	})
}

func (o *statusOptions) text(w io.Writer, s api.Status) {
	if o.output.value == "wide" {
		wideStatusText(w, s)
	} else {
		statusText(w, s)
	}
}

func historyText(w io.Writer, events []api.Event) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintln(table, "TIME\tBY\tSTEP")
	for _, e := range events {
		fmt.Fprintf(table, "%s\t%s\t%s\n", e.Time.Format("2006-01-02T15:04:05.000Z07:00"), e.Host, e.Message)
	}
}
