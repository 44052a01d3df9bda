package view

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// BackupDue reports whether every node that answers finds a scheduled snapshot due.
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

// BackedUpButForDrill is the condition BackedUp as far as the snapshots and the archive go. A drill waits for it.
func BackedUpButForDrill(o Observation) Aspect {
	var failure []problem.Problem
	if i := slices.IndexFunc(o.Hosts, func(h Host) bool { return o.Ours(h) && h.Report.Backup.Failure != "" }); i >= 0 {
		h := o.Hosts[i]
		failure = append(failure, problem.BackupFailing.On(h.Name, "%s cannot take a snapshot: %s", h.Name, h.Report.Backup.Failure).Brief())
	}
	last, missing := LastBackup(o), BackupMissing(o)
	switch {
	case failure != nil && (BackupDue(o) || missing != "" || RolloutAwaitsBackup(o) || ArchiveAwaitsSnapshot(o)):
		return Troubled(api.False, "Failing", failure...)
	case !o.State.Config.Backup.On():
		return Sound(api.False, api.ReasonDisabled, "no backups are scheduled")
	case o.InDispute():
		// Degraded has that problem.
		return Sound(api.False, api.ReasonDataDisputed, "%v", RiskInDispute(o))
	case missing != "":
		return notBackedUp(api.ReasonMissing, problem.BackupMissing, "%s", missing)
	case FindFork(o) != nil:
		return notBackedUp(api.ReasonMissing, problem.BackupMissing, "the newest backups hold writes that the cluster has lost, and a new snapshot is to follow")
	case last == nil:
		return Sound(api.Unknown, "NoneYet", "no host that answers has taken a snapshot")
	case backupOverdue(o):
		return notBackedUp("Overdue", problem.BackupOverdue, "the schedule has passed without a snapshot; the last is %s on %s", last.Location, last.Host)
	}
	aspect := Sound(api.True, "Verified", "%s saved %s", last.Host, last.Location)
	if o.Host(last.Host).Report.Backup.Held {
		aspect.Message = last.Host + " has " + last.Location
	}
	aspect = withArchive(o, aspect)
	if failure != nil {
		aspect.Message += "; " + problem.Join(failure)
	}
	return aspect
}

func notBackedUp(reason string, kind *problem.Kind, format string, args ...any) Aspect {
	return Troubled(api.False, reason, kind.New(format, args...).Brief())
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
func withArchive(o Observation, snapshots Aspect) Aspect {
	continuous := o.State.Config.Backup.Continuous
	host, a := ArchiveOf(o)
	switch limit := continuous.Every() + archiveSlack; {
	case !continuous.Enabled:
	case a == nil || !a.Checked && a.Problem == "":
		return Sound(api.Unknown, "ArchiveStarting", "no leader has checked the archive yet")
	case !a.Checked:
		return notBackedUp("ArchiveFailing", problem.ArchiveFailing, "%s cannot archive: %s", host, a.Problem)
	case slices.ContainsFunc(o.State.Differences, func(found state.Difference) bool { return ArchiveMayHold(o, found) }):
		return notBackedUp("ArchiveGap", problem.ArchiveGap, "the archive may hold a damaged member's data, and waits for a new snapshot to start from")
	case a.GapFor > 0:
		return notBackedUp("ArchiveGap", problem.ArchiveGap, "the archive waits for a new snapshot to start from; the last %s would be lost now",
			a.Unsaved.Round(time.Second))
	case a.Unsaved > limit:
		return notBackedUp("ArchiveFailing", problem.ArchiveFailing, "the last %s would be lost now: %s",
			a.Unsaved.Round(time.Second), cmp.Or(a.Problem, "the store is slow or hangs"))
	default:
		// The exact figure changes all the time, and is in the status beside the conditions.
		snapshots.Message += fmt.Sprintf("; %s archives every change, and under %s would be lost now", host, limit)
	}
	return snapshots
}

// ArchiveMayHold reports whether the archive has had no new snapshot to start from since that member could last write to it.
func ArchiveMayHold(o Observation, found state.Difference) bool {
	return found.Outvoted && !found.Replaced && o.State.Config.Backup.Continuous.Enabled &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.Ours(h) && h.Report.Backup.Served >= found.Serial })
}

// MaxSkew is the clock difference above which etcd warns. Status warns at the same threshold.
const MaxSkew = time.Second
