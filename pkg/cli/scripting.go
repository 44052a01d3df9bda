package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
)

// goalFlag is --for.
type goalFlag struct{ admin.Goal }

func (g *goalFlag) AddFlags(fs *pflag.FlagSet) {
	fs.Var(g, "for", "one of "+strings.Join(g.choices(), ", "))
	require(fs, "for")
}

func (g *goalFlag) choices() (names []string) {
	for _, goal := range admin.Goals() {
		names = append(names, goal.String())
	}
	return names
}

func (g *goalFlag) Type() string { return "goal" }

func (g *goalFlag) Set(value string) error {
	for _, goal := range admin.Goals() {
		if strings.EqualFold(goal.String(), value) {
			g.Goal = goal
			return nil
		}
	}
	return fmt.Errorf("write one of %s", strings.Join(g.choices(), ", "))
}

func waitCommand() *cobra.Command {
	var goal goalFlag
	return clusterCommand(&cobra.Command{
		Use:   "wait --for STAGE|condition=TYPE",
		Short: "Block until a stage has begun or passed, or a condition is true",
		Example: `  etcdpivot wait --for Complete --timeout 30m
  etcdpivot wait --for condition=Available`,
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		_, err := c.Wait(cmd.Context(), goal.Goal)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), goal.Goal)
		}
		return err
	}, &goal, new(timeoutFlag))
}

func envCommand() *cobra.Command {
	return clusterCommand(&cobra.Command{
		Use:   "env",
		Short: "Print the exports that make stock etcdctl work with this bundle",
		Example: `  eval "$(etcdpivot env)"
  etcdctl member list`,
	}, func(cmd *cobra.Command, c *admin.Cluster) error {
		env, err := cluster.Env(cmd.Context(), c)
		printExports(cmd.OutOrStdout(), env)
		return err
	})
}

// printExports prints each NAME=VALUE for a POSIX shell.
func printExports(w io.Writer, env []string) {
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(w, "export %s=%s\n", name, shellQuote(value))
	}
}

func shellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
