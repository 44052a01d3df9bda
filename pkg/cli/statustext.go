package cli

import (
	"bytes"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// statusText fits the columns, and has the problems first.
func statusText(w io.Writer, s api.Status) {
	for _, p := range problemsOf(s) {
		writeWrapped(w, "Problem: ", p.text())
		writeWrapped(w, "Cure:    ", p.cure)
		writeWrapped(w, "Code:    ", string(p.code))
		fmt.Fprintln(w)
	}
	for _, f := range factsOf(s) {
		writeWrapped(w, fmt.Sprintf("%-13s", f.label+":"), f.text)
	}
	fmt.Fprintln(w)
	// Long names and IPv6 addresses push the less important columns out.
	rows := memberRows(s)
	for _, shown := range [][]int{
		{nameColumn, idColumn, addressColumn, roleColumn, servingColumn, quotaColumn},
		{nameColumn, idColumn, roleColumn, servingColumn, quotaColumn},
		{nameColumn, idColumn, roleColumn, servingColumn},
	} {
		var table bytes.Buffer
		writeColumns(&table, rows, shown)
		if !slices.ContainsFunc(strings.Split(table.String(), "\n"), func(line string) bool { return len(line) > columns }) {
			fmt.Fprint(w, &table)
			return
		}
	}
	for _, row := range rows[1:] {
		fmt.Fprintf(w, "%s\n  %s  %s  serving: %s\n", row[nameColumn], row[idColumn], row[roleColumn], row[servingColumn])
	}
}

// wideStatusText has everything, and breaks no line.
func wideStatusText(w io.Writer, s api.Status) {
	table := newTable(w)
	defer table.Flush()
	for _, f := range factsOf(s) {
		fmt.Fprintf(table, "%s:\t%s\n", f.label, f.text)
	}
	fmt.Fprintln(table)
	for _, row := range memberRows(s) {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	fmt.Fprintln(table, "\nCONDITION\tSTATUS\tREASON\tMESSAGE")
	for _, c := range s.Conditions {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", c.Type, c.Status, c.Reason, c.Message)
	}
	for _, p := range problemsOf(s) {
		fmt.Fprintf(table, "\nProblem: %s\nCure:    %s\nCode:    %s\n", p.text(), p.cure, p.code)
	}
}

type fact struct{ label, text string }

func factsOf(s api.Status) []fact {
	facts := []fact{{"Cluster", s.Name}, {"Stage", string(s.Stage)}}
	add := func(label, text string) { facts = append(facts, fact{label, text}) }
	if s.ClusterID != 0 {
		facts[0].text += " (" + s.ClusterID.String() + ")"
	}
	if s.Is(api.ConditionAvailable) {
		add("Available", s.Condition(api.ConditionAvailable).Message)
	}
	if a := s.Archive; a != nil && a.Revision == 0 {
		add("Archive", "nothing is known to be stored yet")
	} else if a != nil {
		add("Archive", fmt.Sprintf("up to revision %d; the last %.1f s would be lost now", a.Revision, a.UnsavedSeconds))
	}
	if s.Comparison != nil {
		add("Data", describeComparison(*s.Comparison))
	}
	switch s.RootRotation {
	case api.RotationPrepared:
		add("Root", `both are accepted; go on with "etcdpivot certs rotate --root"`)
	case api.RotationSwitched:
		add("Root", `replaced; restart the clients, then run "etcdpivot certs rotate --root --finish"`)
	}
	for _, r := range s.Retiring {
		add("Still valid", r.Credential+": "+r.Why)
	}
	if c := s.Cordon; c != nil {
		add("Cordon", fmt.Sprintf("%s, until %s", c.Host, c.Until.Format(time.RFC3339)))
	}
	for _, h := range s.Hosts {
		if h.Standby {
			add("Standby", h.Name+": it waits for a node to leave")
		}
	}
	for _, h := range s.Hosts {
		if len(h.SetAside) > 0 {
			add("Set aside", describeSetAside(h))
		}
	}
	if s.WaitingFor != "" {
		add("Waiting for", s.WaitingFor)
	}
	return facts
}

// The columns of memberRows.
const (
	nameColumn = iota
	idColumn
	addressColumn
	roleColumn
	servingColumn
	_
	_
	quotaColumn
)

// memberRows returns a heading, the members, and the hosts that have none.
func memberRows(s api.Status) [][]string {
	rows := [][]string{{"NAME", "ID", "ADDRESS", "ROLE", "SERVING", "SIZE", "IN USE", "OF QUOTA", "DISK FREE"}}
	unknown := []string{"-", "-", "-", "-"}
	for _, m := range s.Members {
		role, serving, space := string(m.Role), "no", unknown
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
			share := fmt.Sprintf("%d%%", 100*m.SizeBytes/max(m.QuotaBytes, 1))
			space = []string{api.Size(m.SizeBytes).String(), api.Size(m.InUseBytes).String(), share, api.Size(m.DiskFreeBytes).String()}
		}
		rows = append(rows, append([]string{m.Name, m.ID.String(), m.Address.String(), role, serving}, space...))
	}
	for _, h := range s.Hosts {
		if !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.Name == h.Name }) {
			addr, _ := h.Address.MarshalText()
			rows = append(rows, append([]string{h.Name, "-", string(addr), "none", "no"}, unknown...))
		}
	}
	return rows
}

func writeColumns(w io.Writer, rows [][]string, shown []int) {
	table := newTable(w)
	defer table.Flush()
	for _, row := range rows {
		var cells []string
		for _, column := range shown {
			cells = append(cells, row[column])
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
}

func describeComparison(c api.ComparisonStatus) string {
	ago := time.Duration(c.AgeSeconds) * time.Second
	switch {
	case len(c.Members) < 2:
		return "not compared, because that needs two members that answer"
	case c.Agree:
		return fmt.Sprintf("the same on %s at revision %d, %s ago", strings.Join(c.Members, ", "), c.Revision, ago)
	}
	return fmt.Sprintf("differed at revision %d, %s ago", c.Revision, ago)
}

// describeSetAside names the directories that hold the dated ones, of which there may be many.
func describeSetAside(h api.HostStatus) string {
	var parents []string
	for _, dated := range h.SetAside {
		parents = append(parents, path.Dir(dated))
	}
	return fmt.Sprintf("%s: %s in %s", h.Name, api.Size(h.SetAsideBytes), strings.Join(slices.Compact(parents), " and "))
}
