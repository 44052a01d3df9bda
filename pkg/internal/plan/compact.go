package plan

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// urgentBacklog is the number of revisions for which a nearly full database is compacted without a pause.
	urgentBacklog = 20_000
	// minCompactRevisions exceeds what a compaction itself writes. Otherwise an idle cluster would compact forever.
	minCompactRevisions = 2
	// NearQuota is the percentage of the quota at which a database counts as nearly full.
	NearQuota = 80
)

// compact drops the history that is no longer retained. It takes any backlog in one step: etcd paces the deletions,
// and reads the whole database for each compaction however little that drops.
func compact(o view.Observation) []Step {
	store := o.Store()
	to := compactionGoal(o)
	if to <= store.Compacted || o.Alarmed(state.Corrupt) {
		return nil
	}
	if s, busy := o.FindMember(func(s view.MemberState) bool { return s.Healthy && s.Report.Store.Compacting }); busy {
		return waitf("%s is compacting", s.Name)
	}
	return []Step{Compact{to}}
}

// compactionGoal returns the highest revision that the policy, the quota or a defrag request calls for compacting to.
func compactionGoal(o view.Observation) (goal int64) {
	leader, cfg := o.LeaderState(), o.State.Config.Maintenance.Compaction
	store, retention := leader.Store, time.Duration(cfg.Retention)
	nearlyFull := leader.ReachesQuotaPercent(leader.InUse, NearQuota)
	consider := func(revision, least int64, pause time.Duration) {
		if backlog := revision - store.Compacted; backlog > least && (store.CompactedAgo >= pause || nearlyFull && backlog >= urgentBacklog) {
			goal = max(goal, revision)
		}
	}
	// Leave recent revisions for lagging watchers. NOSPACE blocks writes, so then they cannot be waited for and must relist.
	head := store.Recent
	if /* guard: watchers-first */ o.Alarmed(state.NoSpace) {
		head = store.Revision
	}
	if asked := askedRevision(o); asked <= head {
		consider(asked, 0, 0)
	}
	switch {
	case /* guard: compaction-off */ cfg.Mode == api.CompactionOff:
	case nearlyFull && o.Alarmed(state.NoSpace):
		consider(head, 0, 2*time.Second)
	case nearlyFull:
		consider(head, minCompactRevisions, 30*time.Second)
	case cfg.Mode == api.CompactionRevision:
		consider(min(store.Revision-int64(cfg.Revisions), head), max(int64(cfg.Revisions)/10, minCompactRevisions), 0)
	case cfg.Mode == api.CompactionPeriodic:
		consider(min(store.Retained, head), minCompactRevisions, min(retention/2, 5*time.Minute))
	// A second compactor beside kube-apiserver's would only add load.
	case store.OthersCompactedAgo >= retention:
		// kube-apiserver skips its next compaction after each of ours, so it resumes only if we pause, however large the backlog.
		consider(min(store.Retained, head), minCompactRevisions, retention/2)
	}
	return goal
}

// askedRevision is the revision that "etcdpivot defrag" compacts to. It is 0 if a recovery has lost that revision.
func askedRevision(o view.Observation) int64 {
	if asked := o.State.Defrag; asked != nil && asked.Revision <= o.Store().Revision {
		return asked.Revision
	}
	return 0
}
