package api_test

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func TestUnhealthy(t *testing.T) {
	type conditions = []api.Condition
	available := api.Condition{Type: api.ConditionAvailable, Status: api.True}
	for _, tc := range []struct {
		stage      api.Stage
		conditions conditions
		want       string
	}{
		{api.StageComplete, conditions{available}, ""},
		{api.StageComplete, conditions{available, {Type: api.ConditionPublished, Status: api.False, Reason: api.ReasonDisabled}}, ""},
		{api.StageComplete, conditions{available, {Type: api.ConditionPublished, Status: api.False, Message: "no API"}}, "no API"},
		{api.StageComplete, conditions{available, {Type: api.ConditionDegraded, Status: api.True}}, "Degraded is True"},
		{api.StageComplete, conditions{{Type: api.ConditionAvailable, Status: api.False, Message: "no quorum"}}, "no quorum"},
		{api.StageComplete, nil, "Available is Unknown"},
		{api.StageScaleUp, conditions{available}, "the install is at ScaleUp: cp-3"},
	} {
		if got := (api.Status{Stage: tc.stage, Conditions: tc.conditions, WaitingFor: "cp-3"}).Unhealthy(); got != tc.want {
			t.Errorf("%s %v: got %q, want %q", tc.stage, tc.conditions, got, tc.want)
		}
	}
}

func TestStageIsReachedOnceBegun(t *testing.T) {
	for stage, want := range map[api.Stage]bool{"": false, api.StagePublishEndpoints: false, api.StageScaleUp: true, api.StageComplete: true} {
		if got := stage.Reached(api.StageScaleUp); got != want {
			t.Errorf("%q has reached ScaleUp: got %t", stage, got)
		}
	}
}
