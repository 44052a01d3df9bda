package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// gapRetry is when a snapshot that has not closed a gap is followed by another.
	gapRetry = time.Minute
	// findingTime is how long the archiver may take to find a new snapshot.
	findingTime = 3 * time.Second
	// archiveSlack is how far beyond its interval the archive may be behind: an upload, or a change of the leader.
	archiveSlack = 10 * time.Second
)

// archive returns the leader's report of it, which is nil if there is none.
func (o Observation) archive() (host string, _ *state.ArchiveState) {
	if leader, _ := o.MemberByID(o.Leader); leader.Report != nil && o.State.Config.Backup.Continuous.Enabled {
		return leader.Name, leader.Host.Report.Archive
	}
	return "", nil
}

// archiveAwaitsSnapshot is false after a snapshot that began since the gap, and just after any, which the archiver has yet to find.
func (o Observation) archiveAwaitsSnapshot() bool {
	_, a := o.archive()
	return a != nil && a.GapFor > 0 && !slices.ContainsFunc(o.Hosts, func(h Host) bool {
		if !o.ours(h) || h.Report.Backup.Taken.IsZero() {
			return false
		}
		began := h.Report.Clock.Sub(h.Report.Backup.Taken)
		ended := began - h.Report.Backup.Took
		return ended < findingTime || began < a.GapFor && ended < gapRetry
	})
}

func (o Observation) archiveStatus() *api.ArchiveStatus {
	host, a := o.archive()
	if a == nil {
		return nil
	}
	return &api.ArchiveStatus{Host: host, Revision: a.Revision, UnsavedSeconds: a.Unsaved.Round(time.Millisecond).Seconds(), Gap: a.GapFor > 0}
}

// withArchive takes a BackedUp condition that is true of the snapshots.
func (o Observation) withArchive(c api.Condition) api.Condition {
	continuous := o.State.Config.Backup.Continuous
	host, a := o.archive()
	switch limit := continuous.Every() + archiveSlack; {
	case !continuous.Enabled:
	case a == nil || !a.Checked && a.Problem == "":
		c.Status, c.Reason, c.Message = api.Unknown, "ArchiveStarting", "no leader has checked the archive yet"
	case !a.Checked:
		c.Status, c.Reason, c.Message = api.False, "ArchiveFailing", host+" cannot archive: "+a.Problem
	case slices.ContainsFunc(o.State.Differences, o.archiveMayHold):
		c.Status, c.Reason, c.Message = api.False, "ArchiveGap", "the archive may hold a damaged member's data, and waits for a new snapshot to start from"
	case a.GapFor > 0:
		c.Status, c.Reason, c.Message = api.False, "ArchiveGap", fmt.Sprintf("the archive waits for a new snapshot to start from; the last %s would be lost now", a.Unsaved.Round(time.Second))
	case a.Unsaved > limit:
		c.Status, c.Reason, c.Message = api.False, "ArchiveFailing", fmt.Sprintf("the last %s would be lost now: %s", a.Unsaved.Round(time.Second), cmp.Or(a.Problem, "the store is slow or hangs"))
	default:
		// The exact figure changes all the time, and is in the status beside the conditions.
		c.Message += fmt.Sprintf("; %s archives every change, and under %s would be lost now", host, limit)
	}
	return c
}

// drill has one host at a time try a restore, in rotation. A host's own directory holds a backup only once it has taken one.
func drill(o Observation) []Step {
	candidates := o.membersWhere(func(s MemberState) bool {
		return s.Healthy && o.State.Wants(s.Name) && !o.cordoned(s) && !s.Host.Report.Backup.Taken.IsZero()
	})
	notYet := func(h Host) bool {
		return o.ours(h) && o.State.Wants(h.Name) && (!h.Report.Drill.Due || h.Report.Drill.Running)
	}
	if o.State.Config.Backup.Drill.Schedule == "" || slices.ContainsFunc(o.Hosts, notYet) || o.backedUpButForDrill().Status != api.True {
		return nil
	}
	// The leader is spared the load if another host has a backup.
	if followers := slices.DeleteFunc(slices.Clone(candidates), func(s MemberState) bool { return s.ID == o.Leader }); len(followers) > 0 {
		candidates = followers
	}
	if len(candidates) == 0 {
		return nil
	}
	return []Step{Drill{slices.MinFunc(candidates, func(a, b MemberState) int { return a.Host.Report.Drill.Ended.Compare(b.Host.Report.Drill.Ended) }).Name}}
}

func (o Observation) lastDrill() (last *api.DrillStatus) {
	for _, h := range o.Hosts {
		if !o.ours(h) || h.Report.Drill.Ended.IsZero() {
			continue
		}
		if d := h.Report.Drill; last == nil || d.Ended.After(last.Ended) {
			last = &api.DrillStatus{Host: h.Name, Ended: d.Ended, Revision: d.Revision, Failure: d.Failure}
		}
	}
	return last
}

func (o Observation) backedUpCondition() api.Condition {
	c := o.backedUpButForDrill()
	switch last := o.lastDrill(); {
	case last == nil || c.Status != api.True:
	case last.Failure != "":
		c.Status, c.Reason, c.Message = api.False, "DrillFailed", last.Host+" could not restore the newest backup: "+last.Failure
	default:
		c.Message += fmt.Sprintf("; a drill on %s has restored revision %d", last.Host, last.Revision)
	}
	return c
}
