package admin

import (
	"cmp"
	"context"
	"errors"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// ErrRolledBack is in the error of a wait for UpToDate whose rollout was undone. Only another apply can meet that goal.
var ErrRolledBack = errors.New("the rollout was rolled back")

// rolledBack is ErrRolledBack in the words of the condition.
type rolledBack string

func (r rolledBack) Error() string { return string(r) }
func (r rolledBack) Unwrap() error { return ErrRolledBack }

// Goal is what a wait ends on: a stage that has begun or passed, or else a condition that is true.
type Goal struct {
	Stage     api.Stage
	Condition api.ConditionType
	// MinVersion is the oldest version of the config with which the goal counts as met.
	MinVersion uint64
}

// Goals lists every stage and every condition.
func Goals() (goals []Goal) {
	for _, stage := range api.Stages() {
		goals = append(goals, Goal{Stage: stage})
	}
	for _, condition := range api.ConditionTypes() {
		goals = append(goals, Goal{Condition: condition})
	}
	return goals
}

func (g Goal) String() string {
	if g.Condition != "" {
		return "condition=" + string(g.Condition)
	}
	return string(g.Stage)
}

// check reports whether s meets the goal, or the error if waiting longer cannot help.
func (g Goal) check(s api.Status) (met bool, err error) {
	if g.Condition == "" {
		met = s.Stage.Reached(g.Stage)
	} else if c := s.Condition(g.Condition); c.Type == api.ConditionUpToDate && c.Reason == api.ReasonRolledBack {
		return false, rolledBack(c.Message)
	} else {
		met = c.Status == api.True
	}
	return met && s.ResourceVersion >= g.MinVersion, nil
}

// Wait returns the first status that meets the goal.
func (c *Cluster) Wait(ctx context.Context, goal Goal) (api.Status, error) {
	var unreachable error
	status, err := c.Await(ctx, func(s api.Status) (met bool) {
		met, unreachable = goal.check(s)
		return met || unreachable != nil
	})
	return status, cmp.Or(err, unreachable)
}

// Await polls until done accepts a status. It reports what it is waiting for each time that changes.
func (c *Cluster) Await(ctx context.Context, done func(api.Status) bool) (api.Status, error) {
	return c.Agents.Await(ctx, done, c.Report.Progress)
}
