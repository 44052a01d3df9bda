package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
)

// optionalHost accepts one name or none. An empty one is most likely an unset shell variable, and must not mean this host.
func optionalHost(cmd *cobra.Command, args []string) error {
	if slices.Contains(args, "") {
		return errors.New("the name is empty; give a host's name, or none for this host")
	}
	return cobra.MaximumNArgs(1)(cmd, args)
}

type leaveOptions struct{ machines.LeaveOptions }

func (o *leaveOptions) AddFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.DryRun, "dry-run", false, "print the steps, and change nothing")
	fs.BoolVar(&o.Yes, "yes", false, "accept that fewer than a majority of replicas are left, or that consumers are cut off")
}

func leaveCommand() *cobra.Command {
	var o leaveOptions
	output := newResultFlag()
	return clusterCommand(&cobra.Command{
		Use:   "leave [NAME]",
		Short: "Remove a node from the cluster, and return when its machine can be destroyed",
		Long: "Remove a node from the cluster, and return when its machine can be destroyed. NAME defaults to this host.\n" +
			"A machine that waits takes its place first. Stop the node's kube-apiserver before this, because its bundle is revoked.",
		Example: `  sudo etcdpivot leave
  sudo etcdpivot leave cp-2   # from another node, if cp-2 is gone`,
		Args: optionalHost,
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		o.Host = cmd.Flags().Arg(0)
		left, err := machines.Leave(cmd.Context(), c, o.LeaveOptions)
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, left, func(w io.Writer, left *machines.Left) {
			printSteps(w, left.Steps)
			if o.DryRun {
				fmt.Fprintln(w, dryRunText)
				return
			}
			fmt.Fprintf(w, "%s has left, and its bundle is revoked. The machine can be destroyed.\n", left.Host)
		})
	}, &o, output, new(timeoutFlag))
}

type uninstallOptions struct {
	machines.UninstallOptions
	join joinFlag
}

func (o *uninstallOptions) AddFlags(fs *pflag.FlagSet) {
	o.join.AddFlags(fs)
	fs.StringVar(&o.Root, "root", "/", "uninstall from the file system mounted here, and stop nothing")
	fs.StringVar(&o.DataDir, "data-dir", "", "the member's data directory (default the one that it last used)")
	fs.BoolVar(&o.Force, "force", false, "go on even if this host is a voter, to take a whole cluster down; keeps the data")
	fs.BoolVar(&o.KeepData, "keep-data", false, "set the data aside instead of erasing it")
}

func uninstallCommand() *cobra.Command {
	var o uninstallOptions
	output := newResultFlag()
	return command(&cobra.Command{
		Use:     "uninstall",
		Short:   "Remove this host's pods or units and its bundle, and erase its copy of the data",
		Example: "  sudo etcdpivot leave && sudo etcdpivot uninstall",
	}, func(cmd *cobra.Command, _ []string) error {
		done, err := machines.Uninstall(cmd.Context(), target(cmd, o.join...), o.UninstallOptions)
		if err != nil {
			return err
		}
		return write(cmd.OutOrStdout(), output, done, func(w io.Writer, done *machines.Uninstalled) {
			if !done.Changed {
				fmt.Fprintf(w, "Nothing is installed at %s.\n", assets(cmd))
			}
			for _, file := range done.Removed {
				fmt.Fprintf(w, "Removed %s.\n", file)
			}
			for _, file := range done.Left {
				fmt.Fprintf(w, "Kept %s, which etcdpivot did not write.\n", file)
			}
			for _, dir := range done.Erased {
				fmt.Fprintf(w, "Erased the data in %s.\n", dir)
			}
			for _, path := range done.KeptData {
				fmt.Fprintf(w, "Kept %s, which may be the only copy of its data. Delete it before the machine passes to anyone else.\n", path)
			}
			if done.SetAside != "" {
				fmt.Fprintf(w, "The data is set aside in %s.\n", done.SetAside)
			}
		})
	}, &o, output, new(timeoutFlag(5*time.Minute)))
}
