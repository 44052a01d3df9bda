package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// differenceCondition is Degraded while a member's data differs.
func differenceCondition(o view.Observation) (api.Condition, bool) {
	c := api.Condition{Type: api.ConditionDegraded, Status: api.True, Reason: api.ReasonDataDisputed}
	if risk := view.RiskInDispute(o); risk != nil {
		c.Message = risk.Error()
		return c, true
	}
	var problems []string
	for _, s := range o.MembersWhere(o.Outvoted) {
		found, _ := o.State.Differences.Of(s.ID)
		next := "it is being replaced"
		if risk := plan.RiskOfReplacing(o, s); risk != nil {
			next = risk.Error()
		}
		problems = append(problems, fmt.Sprintf("the data of %s differs from the majority's %s; %s", s.Name, found.Where(), next))
	}
	// The leader cannot record a difference while the level cannot rise, or while too few agents answer.
	if last, _ := view.LastComparison(o); len(problems) == 0 && last.Confirmed && len(plan.RecordDifferences(o)) > 0 {
		problems = append(problems, "the members' data differs "+state.Difference{Revision: last.Revision, Keys: last.Keys}.Where())
	}
	c.Reason, c.Message = api.ReasonDataDiffers, strings.Join(problems, "; ")
	return c, len(problems) > 0
}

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
