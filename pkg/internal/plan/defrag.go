package plan

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// disarmBelow is the percentage of the quota that every member must be under before NOSPACE is cleared.
	disarmBelow = 90
	// minGainNearQuota is the percentage of the quota that defragmenting a nearly full member must free, or it would repeat forever.
	minGainNearQuota = 10
	// minGainUnderAlarm is the same threshold for a defragmentation that would clear NOSPACE.
	minGainUnderAlarm = 2
	// copyMargin is the disk space that etcd's WAL may need while a defragmentation copies the database.
	copyMargin = 64 * api.MiB
)

// wantsDefrag reports whether the member is due for a defragmentation, whether or not that is safe now.
func wantsDefrag(o view.Observation, s view.MemberState) bool {
	if s.Report == nil {
		return false
	}
	m, cfg := *s.Report, o.State.Config.Maintenance.Defragmentation
	free := m.Size - m.InUse
	switch asked := o.State.Defrag; {
	case asked != nil && /* guard: request-once */ m.Store.Defrag.Served != asked.Serial:
		return true
	case !cfg.On():
		return false
	case o.Alarmed(state.NoSpace):
		// Half-filled pages count as in use, so defragment once even if the sizes promise no gain.
		return m.ReachesQuotaPercent(m.Size, disarmBelow) && ( /* guard: defragment-once */ !m.Store.Defrag.DoneUnderAlarm || !m.ReachesQuotaPercent(m.InUse, disarmBelow) && /* guard: worth-again */ m.ReachesQuotaPercent(free, minGainUnderAlarm))
	case m.Store.Defrag.DoneRecently && !m.ReachesQuotaPercent(free, 50):
		return false
	case m.ReachesQuotaPercent(m.Size, NearQuota) && m.ReachesQuotaPercent(free, minGainNearQuota):
		return true
	}
	return o.State.Installed && o.InWindow && free >= cfg.MinFree && free*100 >= m.Size*api.Size(cfg.FreePercent)
}

func whyNoDefragSpace(s view.MemberState) error {
	return WhyNoDefragSpace(s.Name, s.Report.InUse, s.Report.Store.DiskFree, s.Host.Report.SetAside)
}

// DefragSpaceNeeded is the free disk space that a defragmentation takes.
func DefragSpaceNeeded(inUse api.Size) api.Size { return inUse + copyMargin }

// WhyNoDefragSpace says why a disk cannot hold the copy that a defragmentation makes, or returns nil.
func WhyNoDefragSpace(host string, inUse, diskFree api.Size, aside state.SetAside) error {
	if need := DefragSpaceNeeded(inUse); diskFree < need {
		return problem.NoRoomForCopy.On(host, "%s cannot be defragmented: its disk has %s free and the copy needs %s",
			host, diskFree, need).Hinting(aside.Hint())
	}
	return nil
}

func defragTask(o view.Observation, s view.MemberState) maintenanceTask {
	if !wantsDefrag(o, s) || whyNoDefragSpace(s) != nil {
		return maintenanceTask{}
	}
	store, asked := s.Report.Store, cmp.Or(o.State.Defrag, &state.DefragRequest{})
	task := maintenanceTask{step: Defragment{targetOf(s), asked.Serial, pauseOf(o, s)}}
	failed, anyFailed := o.FindMember(func(s view.MemberState) bool { return s.Report != nil && s.Report.Store.Defrag.Failure != "" })
	switch {
	case anyFailed:
		task.prerequisite = Wait{fmt.Errorf("defragmentation has stopped because it failed on %s: %s", failed.Name, failed.Report.Store.Defrag.Failure)}
	case store.Compacting:
		task.prerequisite = Wait{errors.New(s.Name + " is compacting")}
	case store.Compacted < askedRevision(o), compactsForAlarm(o):
		task.prerequisite = Wait{errors.New("the history is compacted first")}
	}
	return task
}

func compactsForAlarm(o view.Observation) bool {
	leader := o.LeaderState()
	return o.Alarmed(state.NoSpace) && o.State.Config.Maintenance.Compaction.Mode != api.CompactionOff &&
		leader.ReachesQuotaPercent(leader.InUse, NearQuota) && leader.Store.Compacted < leader.Store.Revision
}

// finishDefrag reports the members that are skipped for lack of disk space, and ends a request once all others have served it.
func finishDefrag(o view.Observation) []Step {
	var steps []Step
	pending := false
	for _, s := range o.MembersWhere(o.MustWaitFor) {
		if wantsDefrag(o, s) && whyNoDefragSpace(s) != nil {
			steps = append(steps, Wait{whyNoDefragSpace(s)})
		} else if wantsDefrag(o, s) || !s.Healthy || !s.Learner && !s.Serving() {
			pending = true
		}
	}
	if d := o.State; d.Defrag != nil && (!pending || d.Defrag.ForAlarm && !o.Alarmed(state.NoSpace)) {
		d.Defrag = nil
		steps = append(steps, UpdateState{"the defragmentation that was asked for is done", d})
	}
	return steps
}
