package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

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
	o := statusOptions{output: newOutputFlag("text", "json", "yaml")}
	cmd := clusterCommand(&cobra.Command{
		Use:   "status",
		Short: "Show the stage, the members, the conditions, and what is being waited for",
		Example: `  etcdpivot status --assets prod/admin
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
		err = write(cmd.OutOrStdout(), o.output, status, statusText)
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
		return write(cmd.OutOrStdout(), o.output, status, statusText)
	})
}

func statusText(w io.Writer, s api.Status) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintf(table, "Cluster:\t%s", s.Name)
	if s.ClusterID != 0 {
		fmt.Fprintf(table, " (%s)", s.ClusterID)
	}
	fmt.Fprintf(table, "\nStage:\t%s\n", s.Stage)
	if a := s.Archive; a != nil {
		fmt.Fprintf(table, "Archive:\tup to revision %d; the last %.1f s would be lost now\n", a.Revision, a.UnsavedSeconds)
	}
	switch s.RootRotation {
	case api.RotationPrepared:
		fmt.Fprintln(table, "Root:\t"+`both are accepted; go on with "etcdpivot certs rotate --root"`)
	case api.RotationSwitched:
		fmt.Fprintln(table, "Root:\t"+`replaced; restart the clients, then run "etcdpivot certs rotate --root --finish"`)
	}
	if c := s.Cordon; c != nil {
		fmt.Fprintf(table, "Cordon:\t%s, until %s\n", c.Host, c.Until.Format(time.RFC3339))
	}
	if s.WaitingFor != "" {
		fmt.Fprintf(table, "Waiting for:\t%s\n", s.WaitingFor)
	}

	fmt.Fprintln(table, "\nNAME\tID\tADDRESS\tROLE\tSERVING\tSIZE\tIN USE\tOF QUOTA\tDISK FREE")
	for _, m := range s.Members {
		role, serving, size := string(m.Role), "no", "-\t-\t-\t-"
		if m.Leader {
			role = "leader"
		}
		if m.Serving {
			serving = "yes"
		}
		if m.Stock {
			role += " (stock)"
		}
		if m.SizeBytes > 0 {
			size = fmt.Sprintf("%s\t%s\t%d%%\t%s", api.Size(m.SizeBytes), api.Size(m.InUseBytes), 100*m.SizeBytes/max(m.QuotaBytes, 1), api.Size(m.DiskFreeBytes))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", m.Name, m.ID, m.Address, role, serving, size)
	}
	var notes []string
	for _, h := range s.Hosts {
		if !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.Name == h.Name }) {
			addr, _ := h.Address.MarshalText()
			fmt.Fprintf(table, "%s\t-\t%s\tnone\tno\t-\t-\t-\t-\n", h.Name, addr)
		}
		if h.Standby {
			notes = append(notes, h.Name+": it waits for a node to leave")
		}
		for _, note := range h.Notes {
			notes = append(notes, h.Name+": "+note)
		}
	}
	for _, g := range s.Gateways {
		if g.Outdated {
			notes = append(notes, fmt.Sprintf(`%s: its gateway is outdated (%s); run "etcdpivot gateway replace" there`, g.Host, cmp.Or(g.Version, "it reports no version")))
		}
	}

	fmt.Fprintln(table, "\nCONDITION\tSTATUS\tREASON\tMESSAGE")
	for _, c := range s.Conditions {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", c.Type, c.Status, c.Reason, c.Message)
	}
	if len(notes) > 0 {
		fmt.Fprintf(table, "\n%s\n", strings.Join(notes, "\n"))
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
