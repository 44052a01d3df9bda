package backups

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Report claims only what the store has lately been seen to hold. It never waits for the store.
func (k *Keeper) Report() state.BackupState {
	d, offset := k.Host.State(), k.clock.offset()
	watched, compared := k.watched(), k.clock.compared()
	k.mu.Lock()
	defer k.mu.Unlock()
	last, v := k.last, k.view
	r := state.BackupState{
		Served: last.Served, Running: last.Running, Failure: last.Failure, Unpruned: last.Unpruned, Shed: last.Shed,
		BackingOff: time.Since(k.failedAt) < backOff, CopyFailure: k.chores.copyFailure(),
	}
	if r.Running {
		r.RunningFor = time.Since(k.askedAt)
	}
	if !watched {
		r.Looking = true
		return r
	}
	// The snapshots of an earlier release count once they have their notes.
	inheriting := k.chores.inheriting && (k.chores.running || v.began.Before(k.chores.ended))
	if r.Looking = v.shelf != shelfOf(d) || !compared || inheriting; r.Looking {
		r.Uncopied = !d.Wants(k.Host.Name())
		return r
	}
	v.describe(&r, last, d, fault.Now().Add(offset))
	if !r.Taken.IsZero() {
		// The leader compares this with the host's own clock.
		r.Taken = r.Taken.Add(-offset.Round(time.Second))
	}
	// A store that takes snapshots again has been mended.
	if i := len(v.catalog.Snapshots) - 1; r.Failure != "" && i >= 0 && v.catalog.Snapshots[i].Reason == catalog.Manual && v.catalog.Snapshots[i].Modified.After(k.failedAt) {
		r.Failure, r.BackingOff = "", false
	}
	waited := time.Since(cmp.Or(k.chores.leaving, time.Now()))
	r.Uncopied = !d.Wants(k.Host.Name()) && !k.chores.handedOver && v.problem == "" && waited < handOverLimit
	return r
}

// describe fills in what follows from the store's content.
func (v view) describe(r *state.BackupState, last state.BackupState, d state.ClusterState, now time.Time) {
	var claim, scheduled catalog.Snapshot
	own := v.catalog.Of(d.Cluster.Lineage)
	for _, s := range own.Snapshots {
		switch {
		case s.Damaged:
			r.Damaged = append(r.Damaged, s.Location)
		case s.Taken.Sub(now) > misdatedAfter:
			// It was taken under a clock that was ahead, and would put every later one off.
			r.Misdated = append(r.Misdated, s.Location)
		case s.Reason.Scheduled() || s.Reason == catalog.Event:
			if s.Origin.SameHistory(d.Origin()) {
				claim = s
			}
			if s.Reason.Scheduled() && s.Taken.After(scheduled.Taken) {
				scheduled = s
			}
		}
	}
	for _, other := range v.catalog.Lineages() {
		if other.ID != d.Cluster.Lineage && other.Newest.Reason != "" {
			r.Others = append(r.Others, other.String())
		}
	}
	schedule := d.Config.Backup.Schedule
	if v.seen.IsZero() && last.Taken.Sub(now) <= misdatedAfter {
		// A store that cannot be listed says nothing of the schedule.
		scheduled.Taken = last.Taken
	}
	if scheduled.Location == last.Location {
		scheduled.Taken = scheduled.Taken.Add(last.Took)
	}
	r.Due, r.Fork = scheduled.Taken.IsZero() || schedule.Due(scheduled.Taken, now), v.Fork
	held := func(s catalog.Snapshot) bool { return s.Location == last.Location && !s.Damaged }
	switch {
	case time.Since(v.seen) > evidenceLife:
		r.Missing = "its store cannot be listed: " + cmp.Or(v.problem, "it does not respond")
	case claim.Name != "":
		r.Taken, r.Location, r.Overdue = claim.Taken, claim.Location, schedule.Due(claim.Taken, now.Add(-overdueAfter))
		if r.Held = claim.Location != last.Location; !r.Held {
			r.Took = last.Took
		}
	case last.Location != "" && v.seen.After(v.saved) && !slices.ContainsFunc(v.catalog.Snapshots, held):
		r.Missing = "its store no longer holds a sound " + last.Location
	case len(own.Snapshots) > 0:
		r.Missing = "its store holds no snapshot of the cluster's present data"
	}
}
