package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

// flagAdder is an options type. As in Kubernetes, it binds its fields to flags, and a command may combine several.
type flagAdder interface{ AddFlags(*pflag.FlagSet) }

// choiceValue is the value of a flag that takes one of a few words, which the shell can then complete.
type choiceValue interface{ choices() []string }

// command gives cmd the flags of the options, and has it call run. It takes no arguments unless cmd.Args is set.
// If one of the flags is --timeout, that limits the context of the whole command.
func command(cmd *cobra.Command, run func(*cobra.Command, []string) error, options ...flagAdder) *cobra.Command {
	for _, o := range options {
		o.AddFlags(cmd.Flags())
	}
	timeout, given := new(timeoutFlag), func() bool { return false }
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		switch value := f.Value.(type) {
		case *timeoutFlag:
			timeout, given = value, func() bool { return f.Changed }
		case choiceValue:
			_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(value.choices(), cobra.ShellCompDirectiveNoFileComp))
		}
	})
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := timeout.limit(cmd.Context(), given())
		defer cancel()
		cmd.SetContext(ctx)
		return run(cmd, args)
	}
	return cmd
}

// clusterCommand is command for one that talks to the bundle's cluster. It adds --join.
func clusterCommand(cmd *cobra.Command, run func(*cobra.Command, *admin.Cluster) error, options ...flagAdder) *cobra.Command {
	var join joinFlag
	return command(cmd, func(cmd *cobra.Command, _ []string) error { return withCluster(cmd, join, run) }, append(options, &join)...)
}

func withCluster(cmd *cobra.Command, join []string, run func(*cobra.Command, *admin.Cluster) error) error {
	c, err := admin.Connect(cmd.Context(), target(cmd, join...))
	if err != nil {
		return err
	}
	defer c.Close()
	return run(cmd, c)
}

// target points a workflow at the command's bundle, and has it report on stderr.
func target(cmd *cobra.Command, join ...string) admin.Target {
	return admin.Target{Assets: assets(cmd), Join: join, Report: console{cmd.ErrOrStderr()}}
}

func assets(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag("assets").Value.String(), os.Getenv("ETCDPIVOT_ASSETS"), api.DefaultAssets)
}

// hidden makes the command of a process that etcdpivot starts for itself.
func hidden(name string, run func() error) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, RunE: func(*cobra.Command, []string) error { return run() }}
}

// parent makes a command that only holds others. cobra would answer a mistyped one with help and exit code 0.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Example: children[0].Example, Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(children...)
	return cmd
}
