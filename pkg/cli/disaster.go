package cli

import (
	"bufio"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// disasterFlags are those of the commands that replace the cluster.
type disasterFlags struct {
	hosts       admin.Hosts
	dryRun, yes bool
	timeout     timeoutFlag
}

func (f *disasterFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.hosts.Lost, "lost", nil, "the `hosts` that are gone, or sure to stay off; start them again only one at a time, while the new cluster serves")
	cmd.Flags().Var((*movedFlag)(&f.hosts.Moved), "moved", "the hosts that have new addresses, each as `NAME=ADDRESS`")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "say what would be done and lost, and change nothing")
	cmd.Flags().BoolVar(&f.yes, "yes", false, "do not ask")
	f.timeout.addTo(cmd)
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := f.timeout.limit(cmd.Context())
		defer cancel()
		cmd.SetContext(ctx)
		return run(cmd, args)
	}
}

// confirm ends the command unless it may go on. A dry run ends with success.
func (f *disasterFlags) confirm(cmd *cobra.Command, name string) error {
	if f.dryRun {
		fmt.Fprintln(cmd.OutOrStdout(), "This was a dry run; nothing was changed.")
		return exitCode(exitDone)
	}
	if f.yes {
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "To go on, type the cluster's name (%s): ", name)
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		typed <- strings.TrimSpace(line)
	}()
	select {
	case <-cmd.Context().Done():
	case line := <-typed:
		if line == name {
			return nil
		}
	}
	fmt.Fprintln(cmd.ErrOrStderr())
	return fail.Unsafe.Errorf("that was not confirmed, and nothing was changed; type the name, or pass --yes")
}

func (f *disasterFlags) commit(cmd *cobra.Command, cluster *remote.Cluster, p *admin.RestorePlan) error {
	ctx := cmd.Context()
	id, err := p.Commit(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "The old cluster is fenced. The hosts now go on by themselves, even if this command is stopped.")
	serves := func(s api.Status) bool { return s.ClusterID == id && s.Is(api.ConditionAvailable) }
	if _, err := cluster.Await(ctx, serves, narrate(cmd.ErrOrStderr())); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "The cluster serves again, as %s. The other nodes join it as they come; see \"etcdpivot status\".\n", id)
	return nil
}

func warnOfUnnamed(w io.Writer, p admin.RestorePlan) {
	if len(p.Unnamed) == 0 {
		return
	}
	var nodes []string
	for _, n := range p.Before.State.Config.Nodes {
		nodes = append(nodes, n.Name)
	}
	fmt.Fprintf(w, "Warning: the config that is left does not name %s, and so is out of date. The nodes are taken to be %s; check the rest afterwards with \"etcdpivot config get\".\n",
		strings.Join(p.Unnamed, ", "), strings.Join(nodes, ", "))
}

// movedFlag is --moved.
type movedFlag []api.Node

func (m *movedFlag) Type() string { return "hosts" }

func (m *movedFlag) String() string {
	var pairs []string
	for _, h := range *m {
		pairs = append(pairs, h.Name+"="+h.Address.String())
	}
	return strings.Join(pairs, ",")
}

func (m *movedFlag) Set(value string) error {
	for pair := range strings.SplitSeq(value, ",") {
		name, text, _ := strings.Cut(strings.TrimSpace(pair), "=")
		addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
		if err != nil || name == "" {
			return fmt.Errorf("%q is not a host with its address; write one such as cp-1=10.0.0.21", pair)
		}
		*m = append(*m, api.Node{Name: name, Address: addr.Unmap()})
	}
	return nil
}
