package plan

import (
	"cmp"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

const (
	// roomBelow is the percentage of the quota under which every member must be for NOSPACE to be lifted.
	roomBelow = 90
	// worthNearQuota is the percentage of the quota that a defragmentation near it must win, or it would never end.
	worthNearQuota = 10
	// worthUnderAlarm is the same for one that would lift NOSPACE.
	worthUnderAlarm = 2
	// copyMargin is what etcd's log may need of the disk while the copy is made.
	copyMargin = 64 * api.MiB
)

// DefragRequest is "etcdpivot defrag", until every member has carried it out.
type DefragRequest struct {
	Serial uint64 `json:"serial"`
	// Revision was the newest when it was asked for.
	Revision int64 `json:"revision"`
	// ForAlarm ends the request with the NOSPACE alarm. A member was down, and only the cure may go on without it.
	ForAlarm bool `json:"forAlarm,omitempty"`
}

// wantsDefrag reports whether the member is due, safe or not.
func (o Observation) wantsDefrag(s Seat) bool {
	if s.State == nil {
		return false
	}
	m, cfg := *s.State, o.Desired.Config.Maintenance.Defragmentation
	free := m.Size - m.InUse
	switch asked := o.Desired.Defrag; {
	case asked != nil && m.Store.Defrag.Served != asked.Serial:
		return true
	case !cfg.On():
		return false
	case o.alarmed(NoSpace):
		// Half-filled pages count as in use, so it is tried once whatever the figures say.
		return m.fills(m.Size, roomBelow) && (!m.Store.Defrag.Tidy || !m.fills(m.InUse, roomBelow) && m.fills(free, worthUnderAlarm))
	case m.Store.Defrag.Lately && !m.fills(free, 50):
		return false
	case m.fills(m.Size, nearQuota) && m.fills(free, worthNearQuota):
		return true
	}
	return o.Desired.Installed && o.InWindow && free >= cfg.MinFree && free*100 >= m.Size*api.Size(cfg.FreePercent)
}

func whyNoCopy(s Seat) string { return WhyNoCopy(s.Name, s.State.InUse, s.State.Store.DiskFree) }

// CopyNeeds is the free disk space that a defragmentation takes.
func CopyNeeds(inUse api.Size) api.Size { return inUse + copyMargin }

// WhyNoCopy says why a disk cannot hold the copy that a defragmentation makes, or returns "".
func WhyNoCopy(host string, inUse, diskFree api.Size) string {
	if need := CopyNeeds(inUse); diskFree < need {
		return fmt.Sprintf("%s is not defragmented, for its disk has %s free and the copy needs %s; make room there", host, diskFree, need)
	}
	return ""
}

func defragChore(o Observation, s Seat) chore {
	if !o.wantsDefrag(s) || whyNoCopy(s) != "" {
		return chore{}
	}
	store, asked := s.State.Store, cmp.Or(o.Desired.Defrag, &DefragRequest{})
	c := chore{step: Defragment{s.target(), asked.Serial, o.pause(s)}}
	failed, anyFailed := o.seatWhere(func(s Seat) bool { return s.State != nil && s.State.Store.Defrag.Failure != "" })
	switch {
	case anyFailed:
		c.first = Wait{fmt.Sprintf("defragmenting has stopped, for it failed on %s: %s", failed.Name, failed.State.Store.Defrag.Failure)}
	case store.Compacting:
		c.first = Wait{s.Name + " is compacting"}
	case store.Compacted < o.askedRevision(), o.compactsForAlarm():
		c.first = Wait{"the history is compacted first"}
	}
	return c
}

func (o Observation) compactsForAlarm() bool {
	leader := o.leaderState()
	return o.alarmed(NoSpace) && o.Desired.Config.Maintenance.Compaction.Mode != api.CompactionOff &&
		leader.fills(leader.InUse, nearQuota) && leader.Store.Compacted < leader.Store.Revision
}

// closeDefrag names the members that are passed over, and ends a request that all others have carried out.
func closeDefrag(o Observation) []Step {
	var steps []Step
	pending := false
	for _, s := range o.seatsWhere(o.awaited) {
		if o.wantsDefrag(s) && whyNoCopy(s) != "" {
			steps = append(steps, Wait{whyNoCopy(s)})
		} else if o.wantsDefrag(s) || !s.Healthy || !s.Learner && !s.Serving() {
			pending = true
		}
	}
	if d := o.Desired; d.Defrag != nil && (!pending || d.Defrag.ForAlarm && !o.alarmed(NoSpace)) {
		d.Defrag = nil
		steps = append(steps, Amend{"the defragmentation that was asked for is done", d})
	}
	return steps
}
