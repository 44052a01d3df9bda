package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/migrate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

type ejectOptions struct {
	migrate.EjectOptions
	etcd   string
	join   joinFlag
	output *outputFlag
}

func (o *ejectOptions) AddFlags(fs *pflag.FlagSet) {
	o.join.AddFlags(fs)
	o.output.AddFlags(fs)
	fs.StringVar(&o.etcd, "etcd-version", "", "the `X.Y` of the stock etcd; 3.6 downgrades the data (default that of this etcdpivot)")
	fs.StringVar(&o.Image, "image", "", "on a node, the image of the stock pod (default the one that it had, or one from kube-apiserver's repository)")
	fs.BoolVar(&o.Cancel, "cancel", false, "end an ejection that no node has acted on")
	fs.BoolVar(&o.DryRun, "dry-run", false, "make the checks, list what is given up, and change nothing")
	fs.BoolVar(&o.Yes, "yes", false, "accept what is given up, and on a node a pause if the quorum cannot spare its member")
}

func ejectCommand() *cobra.Command {
	o := ejectOptions{output: newResultFlag()}
	cmd := command(&cobra.Command{
		Use:   "eject",
		Short: "Hand the running cluster back to stock etcd, node by node",
		Long: "Hand the running cluster back to stock etcd. Run it once with the admin bundle, and then as root on each node.\n" +
			"On a node of an adoption that is half done, it undoes that node's part.",
		Example: `  etcdpivot eject --assets prod/admin --etcd-version 3.6 --yes
  sudo etcdpivot eject   # then on each node`,
	}, o.run, &o, new(timeoutFlag))
	cmd.MarkFlagsMutuallyExclusive("cancel", "etcd-version")
	return cmd
}

func (o *ejectOptions) run(cmd *cobra.Command, _ []string) (err error) {
	if cmd.Flags().Changed("etcd-version") {
		if o.Etcd, err = version.ParseMinor(o.etcd); err != nil {
			return fail.Invalid.Errorf("--etcd-version: %w", err)
		}
	}
	o.Review = func(e migrate.Ejection) {
		fmt.Fprintf(o.output.aside(cmd), "With stock etcd %s you give up this:\n- %s\n", e.Etcd, strings.Join(e.Losses, "\n- "))
	}
	result, err := migrate.Eject(cmd.Context(), target(cmd, o.join...), o.EjectOptions)
	if err != nil {
		return err
	}
	return write(cmd.OutOrStdout(), o.output, result, o.resultText)
}

func (o *ejectOptions) resultText(w io.Writer, e migrate.Ejection) {
	switch {
	case o.DryRun:
		fmt.Fprintln(w, dryRunText)
	case o.Cancel:
		fmt.Fprintln(w, "The cluster is not being ejected.")
	case e.Runs != "":
		fmt.Fprintf(w, "Stock etcd runs this node's member, from %s.\n", e.Runs)
	case len(e.Nodes) > 0:
		fmt.Fprintf(w, "Now run \"etcdpivot eject\" as root on each of %s.\n", strings.Join(e.Nodes, ", "))
	}
}
