package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func (o Observation) outdatedPod(s MemberState) bool {
	return s.Report != nil && s.Host.Report.Pod.Revision != "" && s.Host.Report.Pod.Revision != o.State.PodRevision() &&
		o.State.Installed && o.State.Keeps(s.Name)
}

func (o Observation) podFailure(h Host) string {
	if o.ours(h) && h.Report.Pod.FailedAt == o.State.Config.ResourceVersion {
		return h.Report.Pod.Failure
	}
	return ""
}

func podTask(o Observation, s MemberState) maintenanceTask {
	if !o.outdatedPod(s) {
		return maintenanceTask{}
	}
	pod, image := s.Host.Report.Pod, o.State.Config.Image
	task := maintenanceTask{step: Switch{s.target(), image, o.pause(s)}}
	switch {
	case o.podFailure(s.Host) != "":
		task.prerequisite = Wait{fmt.Sprintf("%s cannot run %s: %s; fix that, and apply another image", s.Name, image, o.podFailure(s.Host))}
		task.needsOperator = true
	case o.isOnlyVoter(s) && len(o.State.Config.Nodes) > 1:
		// After a restore or a recovery, a trial would take the whole cluster down.
		task.prerequisite, task.needsOperator = Wait{"the rollout waits for the other nodes, since " + s.Name + " is the only voter"}, true
	case o.riskOfRollingOut(s) != nil:
		task.prerequisite, task.needsOperator = Wait{o.riskOfRollingOut(s).Error()}, true
	case /* guard: snapshot-first */ o.rolloutAwaitsBackup():
		task.prerequisite = Wait{"the rollout waits for a snapshot"}
		if s, failed := o.findMember(func(s MemberState) bool { return s.Report != nil && s.Host.Report.Backup.Failure != "" }); failed {
			task.prerequisite, task.needsOperator = Wait{"the rollout waits for a snapshot, and the last one on " + s.Name + ` failed; "etcdpivot status" says why`}, true
		}
	case pod.Candidate != o.State.PodRevision():
		task.prerequisite = Prepare{s.Name, image}
	case /* guard: pod-proven */ !pod.Proven:
		task.prerequisite = Wait{fmt.Sprintf("%s is starting %s beside its pod", s.Name, image)}
	}
	return o.requireLatestConfig(task, s)
}

func (o Observation) rolloutAwaitsBackup() bool {
	r := o.State.Rollout
	return r != nil && o.count(o.outdatedPod) > 0 &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.ours(h) && h.Report.Backup.Served == r.Serial })
}

// finishRollout ends a rollout. On the first failure it reverts the config, so that the usual steps roll the updated nodes back.
func finishRollout(o Observation) []Step {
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
		if why := o.podFailure(h); /* guard: pod-failed */ why != "" {
			d.RolledBack = fmt.Sprintf("%s was rolled back, for on %s %s", change, h.Name, why)
			from.PutBack(&cfg)
			return []Step{UpdateState{d.RolledBack, d.WithConfig(cfg)}}
		}
	}
	// A rollout cannot go on without that member, and the member is not replaced during a rollout.
	if s, damaged := o.findMember(o.outvoted); damaged && (!d.Installed || o.count(o.outdatedPod) > 0) {
		d.RolledBack = fmt.Sprintf("%s was rolled back, because the data of %s differs", change, s.Name)
		from.PutBack(&cfg)
		return []Step{UpdateState{d.RolledBack, d.WithConfig(cfg)}}
	}
	if d.Installed && o.count(func(s MemberState) bool { return o.State.Wants(s.Name) && (s.Serving() || o.outvoted(s)) }) == len(cfg.Nodes) &&
		o.count(o.outdatedPod)+o.count(MemberState.busy) == 0 {
		return []Step{UpdateState{"the rollout of " + change + " is done", d}}
	}
	return nil
}

// withRollout starts a rollout in d if cfg, which is about to replace d's config, needs new pods.
func (o Observation) withRollout(d state.ClusterState, cfg api.Cluster) state.ClusterState {
	inPods := slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.ours(h) && h.Report.Pod.Revision != "" })
	if d.RolledBack = ""; inPods && state.PodConfigOf(&cfg).Revision() != d.PodRevision() {
		// A rollout that supersedes another rolls back to what last ran on every node.
		d.Rollout = &state.Rollout{Serial: d.Version + 1, From: cmp.Or(d.Rollout, &state.Rollout{From: state.PodConfigOf(&d.Config)}).From}
	}
	return d
}

// riskOfRollingOut denies a rollout the safety exceptions that are made for clearing NOSPACE, since a new pod does not help with that.
func (o Observation) riskOfRollingOut(s MemberState) error {
	if o.alarmed(state.NoSpace) && (o.count(o.mustWaitFor) < len(o.Members) || o.count(MemberState.streamsSnapshot) > 0 || o.pause(s) == NoVoterToSpare) {
		return errors.New("the rollout waits until NOSPACE is lifted")
	}
	return nil
}
