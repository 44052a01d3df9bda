package plan

import (
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func (o Observation) backupDue() bool {
	return o.State.Installed && o.State.Config.Backup.On() &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.ours(h) && o.State.Wants(h.Name) && !h.Report.Backup.Due })
}

// backUp has the followers take snapshots in rotation, so that losing one node's store does not lose every snapshot.
func backUp(o Observation) []Step {
	var serial uint64
	// Snapshot for a rollout only when a node can be upgraded. Until then, the host that already has one may just be switching pods.
	if o.rolloutAwaitsBackup() && o.count(func(s MemberState) bool { return o.outdatedPod(s) && o.riskOfPausing(s) == nil }) > 0 {
		serial = o.State.Rollout.Serial
	} else if i := slices.IndexFunc(o.State.Differences, o.archiveMayHold); i >= 0 {
		// The archive is whole again from a snapshot that is newer than anything that the damaged member gave it.
		if s, _ := o.MemberByID(o.State.Differences[i].Member); s.Serving() {
			return nil
		}
		serial = o.State.Differences[i].Serial
	} else if !o.backupDue() && !o.archiveAwaitsSnapshot() {
		return nil
	}
	candidates := o.membersWhere(func(s MemberState) bool {
		return s.Healthy && s.Serving() && !o.outvoted(s) && o.State.Wants(s.Name) && !o.cordoned(s)
	})
	// The leader is spared the load, unless its store is the only one that works.
	if slices.ContainsFunc(candidates, func(s MemberState) bool { return s.ID != o.Leader && !s.Host.Report.Backup.BackingOff }) {
		candidates = slices.DeleteFunc(candidates, func(s MemberState) bool { return s.ID == o.Leader })
	}
	slices.SortStableFunc(candidates, func(a, b MemberState) int { return a.Host.Report.Backup.Taken.Compare(b.Host.Report.Backup.Taken) })
	if s, ok := o.findMember(func(s MemberState) bool { return s.Report != nil && s.Host.Report.Backup.Running }); ok {
		return waitf("%s is taking a snapshot", s.Name)
	}
	// A snapshot of data that may be wrong must not push out one of data that was right.
	if o.alarmed(state.Corrupt) || o.inDispute() {
		return nil
	}
	for _, s := range candidates {
		if !s.Host.Report.Backup.BackingOff {
			return []Step{BackUp{s.Name, serial}}
		}
	}
	return nil
}

// streamsSnapshot reports whether a snapshot is being read from the member, or is about to be. A hung store never starts reading.
func (s MemberState) streamsSnapshot() bool {
	const opensWithin = 3 * time.Second
	return s.Report != nil && (s.Report.Store.Streams > 0 || s.Host.Report.Backup.Running && s.Host.Report.Backup.RunningFor < opensWithin)
}

func (o Observation) backupOverdue() bool {
	return o.backupDue() && !slices.ContainsFunc(o.Hosts, func(h Host) bool {
		return o.ours(h) && o.State.Wants(h.Name) && (h.Report.Backup.Running || !h.Report.Backup.Overdue && !h.Report.Backup.Taken.IsZero())
	})
}

// lastBackup corrects for clock skew, so that a host whose clock is ahead does not always seem to have the newest snapshot.
func (o Observation) lastBackup() (last *api.BackupStatus) {
	for _, h := range o.Hosts {
		if !o.ours(h) || h.Report.Backup.Taken.IsZero() {
			continue
		}
		taken := h.Report.Backup.Taken
		if h.Skew.Abs() > MaxSkew {
			taken = taken.Add(-h.Skew.Round(time.Minute))
		}
		if last == nil || taken.After(last.Taken) {
			last = &api.BackupStatus{Host: h.Name, Taken: taken, Location: h.Report.Backup.Location}
		}
	}
	return last
}

func (o Observation) backedUpButForDrill() api.Condition {
	c := api.Condition{Type: api.ConditionBackedUp, Status: api.False}
	failed := slices.IndexFunc(o.Hosts, func(h Host) bool { return o.ours(h) && h.Report.Backup.Failure != "" })
	switch last := o.lastBackup(); {
	case failed >= 0 && (o.backupDue() || o.rolloutAwaitsBackup() || o.archiveAwaitsSnapshot()):
		c.Reason, c.Message = "Failing", o.Hosts[failed].Name+" cannot take a snapshot: "+o.Hosts[failed].Report.Backup.Failure
	case !o.State.Config.Backup.On():
		c.Reason, c.Message = api.ReasonDisabled, "no backups are scheduled"
	case o.inDispute():
		c.Reason, c.Message = api.ReasonDataDisputed, o.riskInDispute().Error()
	case last == nil:
		c.Status, c.Reason, c.Message = api.Unknown, "NoneYet", "no host that answers has taken a snapshot"
	case o.backupOverdue():
		c.Reason, c.Message = "Overdue", "the schedule has passed without a snapshot; the last is "+last.Location+" on "+last.Host
	default:
		c.Status, c.Reason, c.Message = api.True, "Verified", last.Host+" saved "+last.Location
		c = o.withArchive(c)
		if failed >= 0 {
			c.Message += "; " + o.Hosts[failed].Name + " cannot take a snapshot: " + o.Hosts[failed].Report.Backup.Failure
		}
	}
	return c
}
