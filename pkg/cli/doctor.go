package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
)

type diagnosis struct {
	Findings []api.Finding `json:"findings"`
}

func doctorCommand() *cobra.Command {
	var o hostOptions
	output := newOutputFlag("text", "json")
	return command(&cobra.Command{
		Use:   "doctor",
		Short: "Check a host before the install, or a running cluster; name each cause and its cure",
		Long:  "Check a host before the install, or a running cluster; name each cause and its cure.\nIt exits 1 if it finds an error, and 0 if it finds no more than warnings.",
		Example: `  sudo etcdpivot doctor --assets prod/hosts/cp-1   # on that host, before the install
  etcdpivot doctor --assets prod/admin             # every host of a running cluster`,
	}, func(cmd *cobra.Command, _ []string) error {
		findings, err := admin.Doctor(cmd.Context(), target(cmd, o.join...), o.dataDir.path, o.kubeconfig)
		if err != nil {
			return err
		}
		if err := write(cmd.OutOrStdout(), output, diagnosis{findings}, diagnosisText); err != nil {
			return err
		}
		if slices.ContainsFunc(findings, func(f api.Finding) bool { return f.Severity == api.SeverityError }) {
			return exitCode(exitFailed)
		}
		return nil
	}, &o, output)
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
