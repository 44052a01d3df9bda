package cli

import (
	"bufio"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/restore"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// replaceOptions are those of restore and recover, which both replace the cluster.
type replaceOptions struct {
	restore.ReplaceOptions
	yes    bool
	output *outputFlag
}

func (o *replaceOptions) AddFlags(fs *pflag.FlagSet) {
	o.output = newResultFlag()
	o.output.AddFlags(fs)
	fs.StringSliceVar(&o.Lost, "lost", nil, "the `hosts` that are gone, or sure to stay off; start them again only one at a time, while the new cluster serves")
	fs.Var((*movedFlag)(&o.Moved), "moved", "the hosts that have new addresses, each as `NAME=ADDRESS`")
	fs.BoolVar(&o.DryRun, "dry-run", false, "say what would be done and lost, and change nothing")
	fs.BoolVar(&o.yes, "yes", false, "do not ask")
}

// complete returns the workflow's options, which print the plan with planText and then ask the user.
func (o *replaceOptions) complete(cmd *cobra.Command, planText func(io.Writer, restore.Plan)) restore.ReplaceOptions {
	opts := o.ReplaceOptions
	opts.Review = func(p restore.Plan) { planText(o.output.aside(cmd), p) }
	if !o.yes {
		opts.Confirm = func(name string) error { return confirm(cmd, name) }
	}
	return opts
}

// confirm fails unless the user types the cluster's name.
func confirm(cmd *cobra.Command, name string) error {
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

type replacement struct {
	Changed   bool   `json:"changed"`
	ClusterID api.ID `json:"clusterID,omitempty"`
	Founder   string `json:"founder,omitempty"`
}

func (o *replaceOptions) print(cmd *cobra.Command, r restore.Result) error {
	return write(cmd.OutOrStdout(), o.output, replacement{true, r.ClusterID, r.Founder}, o.resultText)
}

func (o *replaceOptions) resultText(w io.Writer, result replacement) {
	switch {
	case o.DryRun:
		fmt.Fprintln(w, dryRunText)
	case result.Founder != "":
		fmt.Fprintf(w, "%s will found the cluster from it. Go on with the install as usual.\n", result.Founder)
	default:
		fmt.Fprintf(w, "The cluster serves again, as %s. The other nodes join it as they come; see \"etcdpivot status\".\n", result.ClusterID)
	}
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
