package remote

import (
	"slices"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func answerOf(lineage api.ID, available bool) (a answer) {
	a.Reply.Lineage = lineage
	if available {
		a.Reply.Conditions = []api.Condition{{Type: api.ConditionAvailable, Status: api.True}}
	}
	return a
}

func TestQuorumAndThenTheMostAnswersDecideWhichStatusCounts(t *testing.T) {
	ours, foreign, cutOff := answerOf(1, true), answerOf(2, true), answerOf(1, false)
	all := []answer{ours, foreign, cutOff}
	if slices.Compare(rank(ours, all), rank(foreign, all)) <= 0 || slices.Compare(rank(foreign, all), rank(cutOff, all)) <= 0 {
		t.Errorf("the ranks are %v, %v and %v", rank(ours, all), rank(foreign, all), rank(cutOff, all))
	}
	if rivals(foreign, ours, all) || !rivals(foreign, ours, all[:2]) {
		t.Error("two serving clusters are ambiguous only if they have equally many answers")
	}
}
