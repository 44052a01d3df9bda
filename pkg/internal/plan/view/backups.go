package view

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func BackupDue(o Observation) bool {
	return o.State.Installed && o.State.Config.Backup.On() &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.Ours(h) && o.State.Wants(h.Name) && !h.Report.Backup.Due })
}

// BackupMissing returns why there should be a snapshot, if no node's store holds one of the cluster's present data.
func BackupMissing(o Observation) (why string) {
	for _, h := range o.Hosts {
		switch {
		case !o.Ours(h) || !o.State.Wants(h.Name):
		case !h.Report.Backup.Taken.IsZero() || h.Report.Backup.Looking:
			return ""
		case h.Report.Backup.Missing != "" && why == "":
			why = h.Name + " has no snapshot: " + h.Report.Backup.Missing
		}
	}
	return why
}

// FindFork returns a host's finding that the backups hold writes which the cluster has lost.
func FindFork(o Observation) *state.Fork {
	for _, h := range o.Hosts {
		if !o.Ours(h) {
			continue
		}
		fork := h.Report.Backup.Fork
		if h.Report.Archive != nil {
			fork = cmp.Or(h.Report.Archive.Fork, fork)
		}
		if fork != nil && fork.Of == o.State.Timeline {
			return fork
		}
	}
	return nil
}

func backupOverdue(o Observation) bool {
	return BackupDue(o) && !slices.ContainsFunc(o.Hosts, func(h Host) bool {
		return o.Ours(h) && o.State.Wants(h.Name) && (h.Report.Backup.Running || !h.Report.Backup.Overdue && !h.Report.Backup.Taken.IsZero())
	})
}

// LastBackup corrects for clock skew, so that a host whose clock is ahead does not always seem to have the newest snapshot.
func LastBackup(o Observation) (last *api.BackupStatus) {
	for _, h := range o.Hosts {
		if !o.Ours(h) || h.Report.Backup.Taken.IsZero() {
			continue
		}
		taken := h.Report.Backup.Taken
		if h.Skew.Abs() > MaxSkew {
			taken = taken.Add(-h.Skew.Round(time.Minute))
		}
		// Of the hosts that have one snapshot, it names the one that saved it.
		same := last != nil && last.Location == h.Report.Backup.Location
		if last == nil || !same && taken.After(last.Taken) || same && !h.Report.Backup.Held {
			last = &api.BackupStatus{Host: h.Name, Taken: taken, Location: h.Report.Backup.Location}
		}
	}
	return last
}

func BackedUpButForDrill(o Observation) api.Condition {
	c := api.Condition{Type: api.ConditionBackedUp, Status: api.False}
	failed := slices.IndexFunc(o.Hosts, func(h Host) bool { return o.Ours(h) && h.Report.Backup.Failure != "" })
	switch last, missing := LastBackup(o), BackupMissing(o); {
	case failed >= 0 && (BackupDue(o) || missing != "" || RolloutAwaitsBackup(o) || ArchiveAwaitsSnapshot(o)):
		c.Reason, c.Message = "Failing", o.Hosts[failed].Name+" cannot take a snapshot: "+o.Hosts[failed].Report.Backup.Failure
	case !o.State.Config.Backup.On():
		c.Reason, c.Message = api.ReasonDisabled, "no backups are scheduled"
	case o.InDispute():
		c.Reason, c.Message = api.ReasonDataDisputed, RiskInDispute(o).Error()
	case missing != "":
		c.Reason, c.Message = api.ReasonMissing, missing
	case FindFork(o) != nil:
		c.Reason, c.Message = api.ReasonMissing, "the newest backups hold writes that the cluster has lost, and a new snapshot is to follow"
	case last == nil:
		c.Status, c.Reason, c.Message = api.Unknown, "NoneYet", "no host that answers has taken a snapshot"
	case backupOverdue(o):
		c.Reason, c.Message = "Overdue", "the schedule has passed without a snapshot; the last is "+last.Location+" on "+last.Host
	default:
		c.Status, c.Reason, c.Message = api.True, "Verified", last.Host+" saved "+last.Location
		if o.Host(last.Host).Report.Backup.Held {
			c.Message = last.Host + " has " + last.Location
		}
		c = withArchive(o, c)
		if failed >= 0 {
			c.Message += "; " + o.Hosts[failed].Name + " cannot take a snapshot: " + o.Hosts[failed].Report.Backup.Failure
		}
	}
	return c
}

const (
	// gapRetry is when a snapshot that has not closed a gap is followed by another.
	gapRetry = time.Minute
	// findingTime is how long the archiver may take to find a new snapshot.
	findingTime = 3 * time.Second
	// archiveSlack is how far beyond its interval the archive may be behind: an upload, or a change of the leader.
	archiveSlack = 10 * time.Second
)

// ArchiveOf returns the leader's report of it, which is nil if there is none.
func ArchiveOf(o Observation) (host string, _ *state.ArchiveState) {
	if leader, _ := o.MemberByID(o.Leader); leader.Report != nil && o.State.Config.Backup.Continuous.Enabled {
		return leader.Name, leader.Host.Report.Archive
	}
	return "", nil
}

// ArchiveAwaitsSnapshot is false after a snapshot that began since the gap, and just after any, which the archiver has yet to find.
func ArchiveAwaitsSnapshot(o Observation) bool {
	_, a := ArchiveOf(o)
	return a != nil && a.GapFor > 0 && !slices.ContainsFunc(o.Hosts, func(h Host) bool {
		if !o.Ours(h) || h.Report.Backup.Taken.IsZero() {
			return false
		}
		began := h.Report.Clock.Sub(h.Report.Backup.Taken)
		ended := began - h.Report.Backup.Took
		return ended < findingTime || began < a.GapFor && ended < gapRetry
	})
}

// withArchive takes a BackedUp condition that is true of the snapshots.
func withArchive(o Observation, c api.Condition) api.Condition {
	continuous := o.State.Config.Backup.Continuous
	host, a := ArchiveOf(o)
	switch limit := continuous.Every() + archiveSlack; {
	case !continuous.Enabled:
	case a == nil || !a.Checked && a.Problem == "":
		c.Status, c.Reason, c.Message = api.Unknown, "ArchiveStarting", "no leader has checked the archive yet"
	case !a.Checked:
		c.Status, c.Reason, c.Message = api.False, "ArchiveFailing", host+" cannot archive: "+a.Problem
	case slices.ContainsFunc(o.State.Differences, func(found state.Difference) bool { return ArchiveMayHold(o, found) }):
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

// ArchiveMayHold reports whether the archive has had no new snapshot to start from since that member could last write to it.
func ArchiveMayHold(o Observation, found state.Difference) bool {
	return found.Outvoted && !found.Replaced && o.State.Config.Backup.Continuous.Enabled &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.Ours(h) && h.Report.Backup.Served >= found.Serial })
}

// MaxSkew is the clock difference above which etcd warns. Status warns at the same threshold.
const MaxSkew = time.Second
