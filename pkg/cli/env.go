package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
)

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
