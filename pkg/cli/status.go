package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

func statusCommand() *cobra.Command {
	var watch, check, history bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the stage, the members, the conditions, and what is being waited for",
		Example: `  etcdpivot status --assets prod/admin
  etcdpivot status -o json | jq -r .stage
  etcdpivot status --check || echo "needs a look"`,
	}
	output := addOutputFlag(cmd, "text", "json", "yaml")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "print again after each change")
	cmd.Flags().BoolVar(&check, "check", false, "exit 1 unless the cluster is installed and healthy")
	cmd.Flags().BoolVar(&history, "history", false, "show the last 100 steps instead")
	cmd.MarkFlagsMutuallyExclusive("watch", "check", "history")
	return clusterCommand(cmd, func(cmd *cobra.Command, _ *bundle.Bundle, cluster *remote.Cluster) error {
		if watch {
			return watchStatus(cmd, cluster, output)
		}
		if history {
			events, err := remote.InTurn(cmd.Context(), cluster, agentapi.History)
			if err != nil {
				return err
			}
			return write(cmd.OutOrStdout(), output, events, historyText)
		}
		read := cluster.Status
		if check {
			read = cluster.FreshStatus
		}
		status, err := read(cmd.Context())
		if err == nil {
			err = write(cmd.OutOrStdout(), output, status, statusText)
		}
		if why := status.Unhealthy(); err == nil && check && why != "" {
			return errors.New("not healthy: " + why)
		}
		return err
	})
}

func watchStatus(cmd *cobra.Command, cluster *remote.Cluster, output *outputFlag) error {
	var last string
	for ctx := cmd.Context(); ctx.Err() == nil; wake.Sleep(ctx, remote.PollInterval) {
		status, err := cluster.Status(ctx)
		if fail.Invalid.Is(err) || fail.Unsafe.Is(err) {
			return err
		}
		now := fmt.Sprint(err, essence(status))
		if now == last || ctx.Err() != nil {
			continue
		}
		if err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), err)
		} else {
			if last != "" && output.value != "json" {
				fmt.Fprintln(cmd.OutOrStdout(), "---")
			}
			if err := write(cmd.OutOrStdout(), output, status, statusText); err != nil {
				return err
			}
		}
		last = now
	}
	return nil
}

// essence leaves out what changes all the time.
func essence(s api.Status) string {
	s.ObservedAt, s.ObservedBy, s.Members = time.Time{}, "", slices.Clone(s.Members)
	for i := range s.Members {
		s.Members[i].SizeBytes, s.Members[i].InUseBytes, s.Members[i].DiskFreeBytes = 0, 0, 0
	}
	text, _ := json.Marshal(s)
	return string(text)
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 3, ' ', 0) }

func statusText(w io.Writer, s api.Status) {
	table := newTable(w)
	defer table.Flush()
	fmt.Fprintf(table, "Cluster:\t%s", s.Name)
	if s.ClusterID != 0 {
		fmt.Fprintf(table, " (%s)", s.ClusterID)
	}
	fmt.Fprintf(table, "\nStage:\t%s\n", s.Stage)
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
		for _, note := range h.Notes {
			notes = append(notes, h.Name+": "+note)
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
