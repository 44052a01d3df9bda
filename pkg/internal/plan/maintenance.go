package plan

import (
	"cmp"
	"errors"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// A maintenanceTask takes one member out of service for a moment.
type maintenanceTask struct {
	// prerequisite, if set, must happen before step, while the member still serves.
	prerequisite Step
	step         Step
	// needsOperator means that the prerequisite may wait for an operator, so other kinds of task do not wait for it.
	needsOperator bool
}

// maintenanceTasks are in order of precedence: a new pod starts with the new settings, and a new quota may spare a defragmentation.
var maintenanceTasks = []func(view.Observation, view.MemberState) maintenanceTask{podTask, settingsTask, defragTask}

// maintain works on one member at a time, the leader last. It never skips a member that is blocked, so that a change
// that harms one member does not reach a second.
func maintain(o view.Observation) []Step {
	// Removals go first, except under NOSPACE: a removal waits for the Endpoints to change, and nobody can write them then.
	full := o.Alarmed(state.NoSpace)
	if _, leaving := view.NextToRemove(o); leaving && /* guard: cure-first */ !full {
		return nil
	}
	rank := func(s view.MemberState) int {
		switch {
		case s.ID == o.Leader:
			return 2
		case s.Drained():
			return 0
		}
		return 1
	}
	members := slices.SortedStableFunc(slices.Values(o.MembersWhere(o.MustWaitFor)), func(a, b view.MemberState) int { return cmp.Compare(rank(a), rank(b)) })
	var steps []Step
	for _, due := range maintenanceTasks {
		i := slices.IndexFunc(members, func(s view.MemberState) bool { return due(o, s).step != nil })
		if i < 0 {
			continue
		}
		task := due(o, members[i])
		if steps = append(steps, beginTask(o, task, members[i])...); task.prerequisite == nil || !task.needsOperator && !full {
			break
		}
	}
	return steps
}

// requireLatestConfig delays a task until the host has the latest config. With an older one, the task would repeat forever.
func requireLatestConfig(o view.Observation, task maintenanceTask, s view.MemberState) maintenanceTask {
	if /* guard: host-has-config */ o.State.Newer(s.Host.Report.EffectiveState()) {
		task.prerequisite, task.needsOperator = Wait{errors.New(s.Name + " does not have the latest config yet")}, true
	}
	return task
}

func beginTask(o view.Observation, task maintenanceTask, s view.MemberState) []Step {
	if !s.Healthy || s.Busy() {
		return waitFor(o.Diagnose(s.Host))
	}
	// Risk would refuse the maintenance task itself, but only after the member had been drained for nothing.
	if risk := riskOfPausing(o, s); risk != nil {
		return waitFor(risk)
	}
	switch {
	case task.prerequisite != nil:
		return []Step{task.prerequisite}
	case /* guard: step-aside */ o.IsOnlyVoter(s):
		return []Step{task.step}
	}
	return takeOutOfService(o, s, task.step)
}

// pauseOf returns why taking the member out of service would pause the whole cluster's service, or NoPause.
func pauseOf(o view.Observation, s view.MemberState) Pause {
	switch {
	case o.IsOnlyVoter(s):
		return OnlyVoter
	case !s.Learner && /* guard: spare-voter */ view.Votes(o).Spare() < 1:
		return NoVoterToSpare
	}
	return NoPause
}

func settingsTask(o view.Observation, s view.MemberState) maintenanceTask {
	if !o.OutdatedSettings(s) {
		return maintenanceTask{}
	}
	return requireLatestConfig(o, maintenanceTask{step: Restart{targetOf(s), pauseOf(o, s)}}, s)
}
