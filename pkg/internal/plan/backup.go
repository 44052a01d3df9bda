package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func (o Observation) backupDue() bool {
	return o.State.Installed && o.State.Config.Backup.On() &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.ours(h) && o.State.Wants(h.Name) && !h.Report.Backup.Due })
}

// backupMissing returns why there should be a snapshot, if no node's store holds one of the cluster's present data.
func (o Observation) backupMissing() (why string) {
	for _, h := range o.Hosts {
		switch {
		case !o.ours(h) || !o.State.Wants(h.Name):
		case !h.Report.Backup.Taken.IsZero() || h.Report.Backup.Looking:
			return ""
		case h.Report.Backup.Missing != "" && why == "":
			why = h.Name + " has no snapshot: " + h.Report.Backup.Missing
		}
	}
	return why
}

// fork returns a host's finding that the backups hold writes which the cluster has lost.
func (o Observation) fork() *state.Fork {
	for _, h := range o.Hosts {
		if !o.ours(h) {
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

// beginTimeline keeps the cluster's new revisions apart from the ones with the same numbers that it has lost.
func beginTimeline(o Observation) []Step {
	d, fork := o.State, o.fork()
	if fork == nil {
		return nil
	}
	d.Timeline = fork.Next
	return []Step{UpdateState{fmt.Sprintf("the cluster has gone back in time, and its backups begin timeline %d; the writes that it has lost, up to revision %d of %s, stay in the older ones",
		fork.Next, fork.Revision, fork.Time.UTC().Format(time.RFC3339)), d}}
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
	} else if !o.backupDue() && o.backupMissing() == "" && !o.archiveAwaitsSnapshot() {
		return nil
	}
	candidates := o.membersWhere(func(s MemberState) bool {
		return s.Healthy && s.Serving() && !o.outvoted(s) && o.State.Wants(s.Name) && !o.cordoned(s)
	})
	// The leader is spared the load, unless its store is the only one that works.
	if slices.ContainsFunc(candidates, func(s MemberState) bool { return s.ID != o.Leader && !s.Host.Report.Backup.BackingOff }) {
		candidates = slices.DeleteFunc(candidates, func(s MemberState) bool { return s.ID == o.Leader })
	}
	// Where several have the newest snapshot, the one that saved it comes last.
	slices.SortStableFunc(candidates, func(a, b MemberState) int {
		one, other := a.Host.Report.Backup, b.Host.Report.Backup
		return cmp.Or(cmp.Compare(one.Took, other.Took), one.Taken.Compare(other.Taken))
	})
	if s, ok := o.findMember(func(s MemberState) bool { return s.Report != nil && s.Host.Report.Backup.Running }); ok {
		return waitf("%s is taking a snapshot", s.Name)
	}
	// A snapshot of data that may be wrong must not push out one of data that was right.
	if o.alarmed(state.Corrupt) || o.inDispute() {
		return nil
	}
	for _, s := range candidates {
		if !s.Host.Report.Backup.BackingOff {
			return []Step{BackUp{s.Name, serial, !o.backupDue()}}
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
		// Of the hosts that have one snapshot, it names the one that saved it.
		same := last != nil && last.Location == h.Report.Backup.Location
		if last == nil || !same && taken.After(last.Taken) || same && !h.Report.Backup.Held {
			last = &api.BackupStatus{Host: h.Name, Taken: taken, Location: h.Report.Backup.Location}
		}
	}
	return last
}

func (o Observation) backedUpButForDrill() api.Condition {
	c := api.Condition{Type: api.ConditionBackedUp, Status: api.False}
	failed := slices.IndexFunc(o.Hosts, func(h Host) bool { return o.ours(h) && h.Report.Backup.Failure != "" })
	switch last, missing := o.lastBackup(), o.backupMissing(); {
	case failed >= 0 && (o.backupDue() || missing != "" || o.rolloutAwaitsBackup() || o.archiveAwaitsSnapshot()):
		c.Reason, c.Message = "Failing", o.Hosts[failed].Name+" cannot take a snapshot: "+o.Hosts[failed].Report.Backup.Failure
	case !o.State.Config.Backup.On():
		c.Reason, c.Message = api.ReasonDisabled, "no backups are scheduled"
	case o.inDispute():
		c.Reason, c.Message = api.ReasonDataDisputed, o.riskInDispute().Error()
	case missing != "":
		c.Reason, c.Message = api.ReasonMissing, missing
	case o.fork() != nil:
		c.Reason, c.Message = api.ReasonMissing, "the newest backups hold writes that the cluster has lost, and a new snapshot is to follow"
	case last == nil:
		c.Status, c.Reason, c.Message = api.Unknown, "NoneYet", "no host that answers has taken a snapshot"
	case o.backupOverdue():
		c.Reason, c.Message = "Overdue", "the schedule has passed without a snapshot; the last is "+last.Location+" on "+last.Host
	default:
		c.Status, c.Reason, c.Message = api.True, "Verified", last.Host+" saved "+last.Location
		if o.Host(last.Host).Report.Backup.Held {
			c.Message = last.Host + " has " + last.Location
		}
		c = o.withArchive(c)
		if failed >= 0 {
			c.Message += "; " + o.Hosts[failed].Name + " cannot take a snapshot: " + o.Hosts[failed].Report.Backup.Failure
		}
	}
	return c
}

// shedMemory is how long status says that history has been given up for room.
const shedMemory = 24 * time.Hour

func backupNotes(r *state.Report) []string {
	notes := append([]string{r.Backup.CopyFailure}, r.Backup.Notes...)
	if r.Backup.Failure != "" {
		notes = append(notes, "its last snapshot failed: "+r.Backup.Failure)
	}
	if r.Backup.Unpruned != "" {
		notes = append(notes, r.Backup.Unpruned+"; a store that forbids deleting needs a lifecycle rule")
	}
	for _, location := range r.Backup.Misdated {
		notes = append(notes, location+" is dated in the future, by a clock that was wrong; rename or remove it")
	}
	shed := r.Backup.Shed
	if r.Archive != nil {
		shed = cmp.Or(r.Archive.Shed, shed)
	}
	if shed != nil && r.Clock.Sub(shed.At) < shedMemory {
		notes = append(notes, fmt.Sprintf("its disk has too little room for the backup history: %s of it was pruned early at %s, because %s; make room, or put backup.store elsewhere",
			shed.Size, shed.At.Format(time.RFC3339), shed.Why))
	}
	return notes
}
