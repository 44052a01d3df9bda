package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/doctor"
)

type diagnosis struct {
	Findings []api.Finding `json:"findings"`
}

func doctorCommand() *cobra.Command {
	var flags hostFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a host before the install, or a running cluster; name each cause and its cure",
		Long:  "Check a host before the install, or a running cluster; name each cause and its cure.\nIt exits 1 if it finds an error, and 0 if it finds no more than warnings.",
		Example: `  sudo etcdpivot doctor --assets prod/hosts/cp-1   # on that host, before the install
  etcdpivot doctor --assets prod/admin             # every host of a running cluster`,
		Args: cobra.NoArgs,
	}
	output := addOutputFlag(cmd, "text", "json")
	flags.addTo(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		b, err := openOrBorrow(cmd, flags.join)
		if err != nil {
			return err
		}
		findings := examine(cmd.Context(), b, flags)
		if err := write(cmd.OutOrStdout(), output, diagnosis{findings}, diagnosisText); err != nil {
			return err
		}
		if slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Severity == api.SeverityError }) {
			return exitCode(exitFailed)
		}
		return nil
	}
	return cmd
}

func examine(ctx context.Context, b *bundle.Bundle, flags hostFlags) []api.Finding {
	host := doctor.Host{
		Bundle: b, Dir: agentsDir(b, flags.dataDir), Join: flags.join,
		Kubeconfig: cmp.Or(flags.kubeconfig, b.Config().Publish.Kubeconfig),
	}
	cluster, err := remote.New(b, flags.join)
	if err != nil {
		return doctor.Unusable(host, err)
	}
	defer cluster.Client.Close()
	host.Client = cluster.Client
	status, silence := cluster.Status(ctx)
	return doctor.Examine(ctx, host, status, silence)
}

func diagnosisText(w io.Writer, d diagnosis) {
	table, counts := newTable(w), map[api.Severity]int{}
	defer table.Flush()
	for _, f := range d.Findings {
		counts[f.Severity]++
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", f.Severity, f.Host, f.Check, f.Cause)
		if f.Cure != "" {
			fmt.Fprintf(table, "\t\t\tcure: %s\n", f.Cure)
		}
	}
	fmt.Fprintf(table, "\nErrors: %d. Warnings: %d.\n", counts[api.SeverityError], counts[api.SeverityWarning])
}
