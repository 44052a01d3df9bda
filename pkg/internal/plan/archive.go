package plan

import (
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
)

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
