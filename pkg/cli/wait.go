package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
)

// goalFlag is --for.
type goalFlag struct {
	name string
	met  func(api.Status) bool
}

func goals() (all []goalFlag, names []string) {
	for _, stage := range api.Stages() {
		all = append(all, goalFlag{string(stage), func(s api.Status) bool { return s.Stage.Reached(stage) }})
	}
	for _, condition := range api.ConditionTypes() {
		all = append(all, goalFlag{conditionGoal(condition), func(s api.Status) bool { return s.Is(condition) }})
	}
	for _, goal := range all {
		names = append(names, goal.name)
	}
	return all, names
}

// outOfReach ends a wait for a rollout that has been undone, since only another apply could meet it.
func (g *goalFlag) outOfReach(s api.Status) error {
	if c := s.Condition(api.ConditionUpToDate); g.name == conditionGoal(api.ConditionUpToDate) && c.Reason == api.ReasonRolledBack {
		return errors.New(c.Message)
	}
	return nil
}

func (g *goalFlag) await(ctx context.Context, cluster *remote.Cluster, progress io.Writer) error {
	status, err := cluster.Await(ctx, func(s api.Status) bool { return g.met(s) || g.outOfReach(s) != nil }, narrate(progress))
	return cmp.Or(err, g.outOfReach(status))
}

func conditionGoal(c api.ConditionType) string { return "condition=" + string(c) }

func (g *goalFlag) String() string { return g.name }
func (g *goalFlag) Type() string   { return "goal" }

func (g *goalFlag) Set(value string) error {
	all, names := goals()
	for _, goal := range all {
		if strings.EqualFold(goal.name, value) {
			*g = goal
			return nil
		}
	}
	return fmt.Errorf("write one of %s", strings.Join(names, ", "))
}

func waitCommand() *cobra.Command {
	var goal goalFlag
	var timeout timeoutFlag
	cmd := clusterCommand(&cobra.Command{
		Use:   "wait --for STAGE|condition=TYPE",
		Short: "Block until a stage has begun or passed, or a condition is true",
		Example: `  etcdpivot wait --for Complete --timeout 30m
  etcdpivot wait --for condition=Available`,
	}, func(cmd *cobra.Command, _ *bundle.Bundle, cluster *remote.Cluster) error {
		ctx, cancel := timeout.limit(cmd.Context())
		defer cancel()
		err := goal.await(ctx, cluster, cmd.ErrOrStderr())
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), goal.name)
		}
		return err
	})
	_, names := goals()
	cmd.Flags().Var(&goal, "for", "one of "+strings.Join(names, ", "))
	_ = cmd.RegisterFlagCompletionFunc("for", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
	timeout.addTo(cmd)
	require(cmd, "for")
	return cmd
}

// narrate prints what is being waited for, each time that changes.
func narrate(w io.Writer) func(string) {
	var told string
	return func(waiting string) {
		if waiting != told {
			told = waiting
			fmt.Fprintln(w, waiting)
		}
	}
}
