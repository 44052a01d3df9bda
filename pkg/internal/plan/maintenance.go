package plan

import (
	"cmp"
	"slices"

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
var maintenanceTasks = []func(Observation, MemberState) maintenanceTask{podTask, settingsTask, defragTask}

// maintain works on one member at a time, the leader last. It never skips a member that is blocked, so that a change
// that harms one member does not reach a second.
func maintain(o Observation) []Step {
	// Removals go first, except under NOSPACE: a removal waits for the Endpoints to change, and nobody can write them then.
	full := o.alarmed(state.NoSpace)
	if _, leaving := o.nextToRemove(); leaving && /* guard: cure-first */ !full {
		return nil
	}
	rank := func(s MemberState) int {
		switch {
		case s.ID == o.Leader:
			return 2
		case s.drained():
			return 0
		}
		return 1
	}
	members := slices.SortedStableFunc(slices.Values(o.membersWhere(o.mustWaitFor)), func(a, b MemberState) int { return cmp.Compare(rank(a), rank(b)) })
	var steps []Step
	for _, due := range maintenanceTasks {
		i := slices.IndexFunc(members, func(s MemberState) bool { return due(o, s).step != nil })
		if i < 0 {
			continue
		}
		task := due(o, members[i])
		if steps = append(steps, o.beginTask(task, members[i])...); task.prerequisite == nil || !task.needsOperator && !full {
			break
		}
	}
	return steps
}

// requireLatestConfig delays a task until the host has the latest config. With an older one, the task would repeat forever.
func (o Observation) requireLatestConfig(task maintenanceTask, s MemberState) maintenanceTask {
	if /* guard: host-has-config */ o.State.Newer(s.Host.Report.EffectiveState()) {
		task.prerequisite, task.needsOperator = Wait{s.Name + " does not have the latest config yet"}, true
	}
	return task
}

func (o Observation) beginTask(task maintenanceTask, s MemberState) []Step {
	if !s.Healthy || s.busy() {
		return waitf("%s", o.describe(s.Host))
	}
	// Risk would refuse the maintenance task itself, but only after the member had been drained for nothing.
	if risk := o.riskOfPausing(s); risk != nil {
		return waitf("%v", risk)
	}
	switch {
	case task.prerequisite != nil:
		return []Step{task.prerequisite}
	case /* guard: step-aside */ o.isOnlyVoter(s):
		return []Step{task.step}
	}
	return o.takeOutOfService(s, task.step)
}

// isOnlyVoter reports whether the member is the only voter, so that its clients have nowhere else to go.
func (o Observation) isOnlyVoter(s MemberState) bool { return !s.Learner && len(o.Voters()) == 1 }

// pause returns why taking the member out of service would pause the whole cluster's service, or NoPause.
func (o Observation) pause(s MemberState) Pause {
	switch {
	case o.isOnlyVoter(s):
		return OnlyVoter
	case !s.Learner && /* guard: spare-voter */ o.voterCount().spare() < 1:
		return NoVoterToSpare
	}
	return NoPause
}

// busy reports whether a maintenance task is running on the member.
func (s MemberState) busy() bool {
	return s.Report != nil && (s.Report.Store.Defrag.Running || s.Host.Report.Pod.Switching)
}

// returning reports whether maintenance has taken the voter out of service, so that it will be back in a moment.
func (o Observation) returning(s MemberState) bool {
	return !s.Learner && (!s.Healthy || !s.Serving()) && o.inMaintenance(s.Host) && !o.cordoned(s)
}

func (o Observation) outdatedSettings(s MemberState) bool {
	return s.Report != nil && !s.Report.Settings.Equal(state.Settings{}) && !s.Report.Settings.Equal(o.State.Settings()) || o.outdatedRoots(s)
}

func settingsTask(o Observation, s MemberState) maintenanceTask {
	if !o.outdatedSettings(s) {
		return maintenanceTask{}
	}
	return o.requireLatestConfig(maintenanceTask{step: Restart{s.target(), o.pause(s)}}, s)
}
