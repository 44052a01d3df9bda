package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// applying is one run of "apply".
type applying struct {
	path    string
	change  state.Change
	wait    bool
	timeout timeoutFlag
}

func applyCommand() *cobra.Command {
	var a applying
	cmd := clusterCommand(&cobra.Command{
		Use:   "apply --config FILE",
		Short: "Change the nodes or the policy of a running cluster",
		Long: "Change the nodes or the policy of a running cluster, and print the steps that will follow.\n" +
			"With the admin bundle it also writes the bundles of new nodes, beside the others.",
		Example: `  etcdpivot config get > cluster.yaml   # then edit it
  etcdpivot apply --config cluster.yaml --dry-run
  etcdpivot apply --config cluster.yaml --wait
  etcdpivot apply --reissue cp-2        # its bundle is lost`,
	}, a.run)
	cmd.Flags().StringVar(&a.path, "config", "", "the new config; - is standard input")
	cmd.Flags().StringSliceVar(&a.change.Reissue, "reissue", nil, "revoke the bundles of these `nodes`, and write new ones")
	cmd.Flags().BoolVar(&a.change.DryRun, "dry-run", false, "print the steps, and change nothing")
	cmd.Flags().BoolVar(&a.change.RevokeBootstrap, "revoke-bootstrap", false, "revoke the bootstrap host's bundle, once nothing there uses etcd any more")
	cmd.Flags().BoolVar(&a.wait, "wait", false, "return only once the cluster is UpToDate")
	addPauseFlag(cmd, &a.change)
	a.timeout.addTo(cmd)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 || firstGiven(cmd, "config", "reissue", "revoke-bootstrap") == "" {
			return errors.New("say what to change with --config FILE, --reissue NAME or --revoke-bootstrap")
		}
		return nil
	}
	return cmd
}

func (a *applying) run(cmd *cobra.Command, b *bundle.Bundle, cluster *remote.Cluster) (err error) {
	ctx, cancel := a.timeout.limit(cmd.Context())
	defer cancel()
	var file configFile
	if cmd.Flags().Changed("config") {
		if file, err = readConfig(cmd, a.path, api.ForRunning); err != nil {
			return err
		}
	}
	// The root key is read first: a node that is enrolled but has no bundle would be waited for in vain.
	enroller, err := render.NewEnroller(b, cmp.Or(file.Cluster, b.Config()))
	if err != nil {
		return err
	}
	before, err := cluster.Observe(ctx)
	if err == nil && file.Cluster != nil {
		a.change.Config, err = file.over(&before.State.Config)
	}
	if err != nil {
		return err
	}
	a.warnOfCutOffs(ctx, cmd.ErrOrStderr(), b, cluster, before)
	amended, err := cluster.Change(ctx, a.change)
	if err != nil {
		return err
	}
	if err := a.report(cmd.OutOrStdout(), amended, enroller); err != nil || !a.wait || a.change.DryRun {
		return err
	}
	upToDate := goalFlag{conditionGoal(api.ConditionUpToDate), func(s api.Status) bool {
		return s.Is(api.ConditionUpToDate) && s.ResourceVersion >= amended.State.Config.ResourceVersion
	}}
	if err := upToDate.await(ctx, cluster, cmd.ErrOrStderr()); err != nil {
		return fail.Failed.Errorf("the cluster has the change, but is not up to date: %w", err)
	}
	fmt.Fprintln(cmd.OutOrStdout(), "The cluster is up to date.")
	return nil
}

// revoked names the hosts whose bundles the change revokes at once.
func (a *applying) revoked() []string {
	if a.change.RevokeBootstrap {
		return append(slices.Clip(a.change.Reissue), api.BootstrapName)
	}
	return a.change.Reissue
}

func (a *applying) report(out io.Writer, amended state.ChangeReply, enroller render.Enroller) error {
	for i, step := range amended.Steps {
		fmt.Fprintf(out, "%2d. %s\n", i+1, step)
	}
	if a.change.DryRun {
		fmt.Fprintln(out, "This was a dry run; nothing was changed.")
		return nil
	}
	fmt.Fprintf(out, "The config is at version %d.\n", amended.State.Config.ResourceVersion)
	for _, name := range a.revoked() {
		fmt.Fprintf(out, "The bundle that %s had is revoked.\n", name)
	}
	written, err := enroller.Follow(amended.State)
	for _, dir := range written {
		fmt.Fprintf(out, "Copy %s to that host, and run \"etcdpivot install\" there.\n", dir)
	}
	if err != nil {
		return fail.Failed.Errorf("the cluster has the change, but the bundles could not be written: %w; mend that, and apply again", err)
	}
	return nil
}

// warnOfCutOffs names the consumers of etcd that stop working with a bundle that the change revokes, now or with its node.
func (a *applying) warnOfCutOffs(ctx context.Context, w io.Writer, b *bundle.Bundle, cluster *remote.Cluster, before plan.Observation) {
	hosts := slices.Clone(a.revoked())
	for _, n := range before.State.Config.Nodes {
		if _, stays := cmp.Or(a.change.Config, &before.State.Config).Node(n.Name); !stays {
			hosts = append(hosts, n.Name)
		}
	}
	for _, host := range hosts {
		var names []string
		for _, consumer := range cluster.CutOff(ctx, before, host) {
			if consumer.From.IsValid() {
				consumer.Name += " (connected from " + consumer.From.String() + ")"
			}
			names = append(names, consumer.Name)
		}
		// "certs issue" may have been run with the rendered copy of the host's bundle.
		for _, issued := range render.Out(filepath.Dir(string(b.Dir))).Host(host).StillIssued() {
			names = append(names, issued.Name)
		}
		if slices.Sort(names); len(names) > 0 {
			fmt.Fprintf(w, "Warning: these clients are cut off when the bundle of %s is revoked: %s; stop them, or give them a certificate from another bundle.\n",
				host, strings.Join(slices.Compact(names), ", "))
		}
	}
}
