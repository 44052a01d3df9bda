package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// beginTimeline keeps the cluster's new revisions apart from the ones with the same numbers that it has lost.
func beginTimeline(o view.Observation) []Step {
	d, fork := o.State, view.FindFork(o)
	if fork == nil {
		return nil
	}
	d.Timeline = fork.Next
	return []Step{UpdateState{fmt.Sprintf("the cluster has gone back in time, and its backups begin timeline %d; the writes that it has lost, up to revision %d of %s, stay in the older ones",
		fork.Next, fork.Revision, fork.Time.UTC().Format(time.RFC3339)), d}}
}

// backUp has the followers take snapshots in rotation, so that losing one node's store does not lose every snapshot.
func backUp(o view.Observation) []Step {
	var serial uint64
	// Snapshot for a rollout only when a node can be upgraded. Until then, the host that already has one may just be switching pods.
	if view.RolloutAwaitsBackup(o) && o.Count(func(s view.MemberState) bool { return o.OutdatedPod(s) && riskOfPausing(o, s) == nil }) > 0 {
		serial = o.State.Rollout.Serial
	} else if i := slices.IndexFunc(o.State.Differences, func(found state.Difference) bool { return view.ArchiveMayHold(o, found) }); i >= 0 {
		// The archive is whole again from a snapshot that is newer than anything that the damaged member gave it.
		if s, _ := o.MemberByID(o.State.Differences[i].Member); s.Serving() {
			return nil
		}
		serial = o.State.Differences[i].Serial
	} else if !view.BackupDue(o) && view.BackupMissing(o) == "" && !view.ArchiveAwaitsSnapshot(o) {
		return nil
	}
	candidates := o.MembersWhere(func(s view.MemberState) bool {
		return s.Healthy && s.Serving() && !o.Outvoted(s) && o.State.Wants(s.Name) && !o.Cordoned(s)
	})
	// The leader is spared the load, unless its store is the only one that works.
	if slices.ContainsFunc(candidates, func(s view.MemberState) bool { return s.ID != o.Leader && !s.Host.Report.Backup.BackingOff }) {
		candidates = slices.DeleteFunc(candidates, func(s view.MemberState) bool { return s.ID == o.Leader })
	}
	// Where several have the newest snapshot, the one that saved it comes last.
	slices.SortStableFunc(candidates, func(a, b view.MemberState) int {
		one, other := a.Host.Report.Backup, b.Host.Report.Backup
		return cmp.Or(cmp.Compare(one.Took, other.Took), one.Taken.Compare(other.Taken))
	})
	if s, ok := o.FindMember(func(s view.MemberState) bool { return s.Report != nil && s.Host.Report.Backup.Running }); ok {
		return waitf("%s is taking a snapshot", s.Name)
	}
	// A snapshot of data that may be wrong must not push out one of data that was right.
	if o.Alarmed(state.Corrupt) || o.InDispute() {
		return nil
	}
	for _, s := range candidates {
		if !s.Host.Report.Backup.BackingOff {
			return []Step{BackUp{s.Name, serial, !view.BackupDue(o)}}
		}
	}
	return nil
}

// drill has one host at a time try a restore, in rotation. A host's own directory holds a backup only once it has taken one.
func drill(o view.Observation) []Step {
	candidates := o.MembersWhere(func(s view.MemberState) bool {
		return s.Healthy && o.State.Wants(s.Name) && !o.Cordoned(s) && !s.Host.Report.Backup.Taken.IsZero()
	})
	notYet := func(h view.Host) bool {
		return o.Ours(h) && o.State.Wants(h.Name) && (!h.Report.Drill.Due || h.Report.Drill.Running)
	}
	if o.State.Config.Backup.Drill.Schedule == "" || slices.ContainsFunc(o.Hosts, notYet) || view.BackedUpButForDrill(o).Status != api.True {
		return nil
	}
	// The leader is spared the load if another host has a backup.
	if followers := slices.DeleteFunc(slices.Clone(candidates), func(s view.MemberState) bool { return s.ID == o.Leader }); len(followers) > 0 {
		candidates = followers
	}
	if len(candidates) == 0 {
		return nil
	}
	return []Step{Drill{slices.MinFunc(candidates, func(a, b view.MemberState) int { return a.Host.Report.Drill.Ended.Compare(b.Host.Report.Drill.Ended) }).Name}}
}
