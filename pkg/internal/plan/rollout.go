package plan

import (
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func podFailure(o view.Observation, h view.Host) string {
	if o.Ours(h) && h.Report.Pod.FailedAt == o.State.Config.ResourceVersion {
		return h.Report.Pod.Failure
	}
	return ""
}

func podTask(o view.Observation, s view.MemberState) maintenanceTask {
	if !o.OutdatedPod(s) {
		return maintenanceTask{}
	}
	pod, image := s.Host.Report.Pod, o.State.Config.Image
	task := maintenanceTask{step: Switch{targetOf(s), image, pauseOf(o, s)}}
	switch {
	case podFailure(o, s.Host) != "":
		task.prerequisite = Wait{fmt.Errorf("%s cannot run %s: %s; fix that, and set another image", s.Name, image, podFailure(o, s.Host))}
		task.needsOperator = true
	case o.IsOnlyVoter(s) && len(o.State.Config.Nodes) > 1:
		// After a restore or a recovery, a trial would take the whole cluster down.
		task.prerequisite, task.needsOperator = Wait{errors.New("the rollout waits for the other nodes, since " + s.Name + " is the only voter")}, true
	case riskOfRollingOut(o, s) != nil:
		task.prerequisite, task.needsOperator = Wait{riskOfRollingOut(o, s)}, true
	case /* guard: snapshot-first */ view.RolloutAwaitsBackup(o):
		task.prerequisite = Wait{errors.New("the rollout waits for a snapshot")}
		if s, failed := o.FindMember(func(s view.MemberState) bool { return s.Report != nil && s.Host.Report.Backup.Failure != "" }); failed {
			task.needsOperator = true
			task.prerequisite = Wait{problem.BackupFailing.On(s.Name, "the rollout waits for a snapshot, and the last one on %s failed", s.Name)}
		}
	case pod.Candidate != o.State.PodRevision():
		task.prerequisite = Prepare{s.Name, image}
	case /* guard: pod-proven */ !pod.Proven:
		task.prerequisite = Wait{fmt.Errorf("%s is starting %s beside its pod", s.Name, image)}
	}
	return requireLatestConfig(o, task, s)
}

// finishRollout ends a rollout. On the first failure it reverts the config, so that the usual steps roll the updated nodes back.
func finishRollout(o view.Observation) []Step {
	d := o.State
	if d.Rollout == nil {
		return nil
	}
	from, cfg := d.Rollout.From, d.Config
	d.Rollout = nil
	change := cfg.Image
	if change == from.Image {
		change = "the change to the pods' settings"
	}
	for _, h := range o.Hosts {
		if why := podFailure(o, h); /* guard: pod-failed */ why != "" {
			d.RolledBack = fmt.Sprintf("%s was rolled back, for on %s %s", change, h.Name, why)
			from.PutBack(&cfg)
			return []Step{UpdateState{d.RolledBack, d.WithConfig(cfg)}}
		}
	}
	// A rollout cannot go on without that member, and the member is not replaced during a rollout.
	if s, damaged := o.FindMember(o.Outvoted); damaged && (!d.Installed || o.Count(o.OutdatedPod) > 0) {
		d.RolledBack = fmt.Sprintf("%s was rolled back, because the data of %s differs", change, s.Name)
		from.PutBack(&cfg)
		return []Step{UpdateState{d.RolledBack, d.WithConfig(cfg)}}
	}
	if d.Installed && o.Count(func(s view.MemberState) bool { return o.State.Wants(s.Name) && (s.Serving() || o.Outvoted(s)) }) == len(cfg.Nodes) &&
		o.Count(o.OutdatedPod)+o.Count(view.MemberState.Busy) == 0 {
		return []Step{UpdateState{"the rollout of " + change + " is done", d}}
	}
	return nil
}

// riskOfRollingOut denies a rollout the safety exceptions that are made for clearing NOSPACE, since a new pod does not help with that.
func riskOfRollingOut(o view.Observation, s view.MemberState) error {
	if o.Alarmed(state.NoSpace) && (o.Count(o.MustWaitFor) < len(o.Members) || o.Count(view.MemberState.StreamsSnapshot) > 0 || pauseOf(o, s) == NoVoterToSpare) {
		return errors.New("the rollout waits until NOSPACE is lifted")
	}
	return nil
}
