package cli

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/cluster"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

type diagnosis struct {
	Findings []api.Finding `json:"findings"`
}

type doctorOptions struct {
	hostOptions
	archive string
}

func (o *doctorOptions) AddFlags(fs *pflag.FlagSet) {
	o.hostOptions.AddFlags(fs)
	fs.StringVar(&o.archive, "support-archive", "", "also write the findings, status, history, config and versions to this .tar.gz `file`; it holds no keys or values")
}

func doctorCommand() *cobra.Command {
	var o doctorOptions
	output := newResultFlag()
	return command(&cobra.Command{
		Use:   "doctor",
		Short: "Check a host before the install, or a running cluster; name each cause and its cure",
		Long:  "Check a host before the install, or a running cluster; name each cause and its cure.\nIt exits 1 if it finds an error, and 0 if it finds no more than warnings.",
		Example: `  sudo etcdpivot doctor --assets prod/hosts/cp-1   # on that host, before the install
  etcdpivot doctor --assets prod/admin             # every host of a running cluster`,
	}, func(cmd *cobra.Command, _ []string) error {
		if _, err := os.Lstat(o.archive); err == nil {
			return fail.Invalid.Errorf("%s exists already; give --support-archive the name of a new file", o.archive)
		}
		findings, err := cluster.Doctor(cmd.Context(), target(cmd, o.join...), o.dataDir.path, o.kubeconfig)
		if err != nil {
			return err
		}
		if err := write(cmd.OutOrStdout(), output, diagnosis{findings}, diagnosisText); err != nil {
			return err
		}
		if o.archive != "" {
			if err := cluster.WriteSupportArchive(cmd.Context(), target(cmd, o.join...), findings, o.archive); err != nil {
				return fmt.Errorf("the support archive could not be written: %w", err)
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s.\n", o.archive)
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
	// Errors come first, then warnings, then the checks that passed.
	rank := func(f api.Finding) int {
		return slices.Index([]api.Severity{api.SeverityWarning, api.SeverityError}, f.Severity)
	}
	for _, f := range slices.SortedStableFunc(slices.Values(d.Findings), func(a, b api.Finding) int { return rank(b) - rank(a) }) {
		counts[f.Severity]++
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", f.Severity, f.Host, f.Check, f.Cause)
		if f.Cure != "" {
			fmt.Fprintf(table, "\t\t\tcure: %s\n", f.Cure)
		}
	}
	fmt.Fprintf(table, "\nErrors: %d. Warnings: %d.\n", counts[api.SeverityError], counts[api.SeverityWarning])
}
