package status

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
)

func differenceStatuses(o view.Observation) (statuses []api.DifferenceStatus) {
	for _, found := range o.State.Differences {
		status := api.DifferenceStatus{Host: found.Host, Member: found.Member, State: api.DifferenceDisputed, Found: found.Found, Revision: found.Revision, Keys: found.Keys}
		if found.Replaced {
			status.State = api.DifferenceReplaced
		} else if found.Outvoted {
			status.State = api.DifferenceOutvoted
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// comparisonStatus describes the newest comparison that any member has made.
func comparisonStatus(o view.Observation) (newest *api.ComparisonStatus) {
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Report != nil && s.Report.Comparison != nil }) {
		c := s.Report.Comparison
		if age := c.Age.Round(time.Second).Seconds(); newest == nil || age < newest.AgeSeconds {
			newest = &api.ComparisonStatus{AgeSeconds: age, Revision: c.Revision, Agree: !c.Differs()}
			newest.Members = view.NamesOf(o.MembersWhere(func(m view.MemberState) bool {
				_, tookPart := c.GroupOf(m.ID)
				return tookPart
			}))
		}
	}
	return newest
}
