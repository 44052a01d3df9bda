package admin

import (
	"errors"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func TestAWatchReportsOnlyChanges(t *testing.T) {
	poll := func(size int64, backup string) string {
		return fingerprint(api.Status{ObservedAt: time.Now(), Members: []api.MemberStatus{{SizeBytes: size}}, LastBackup: &api.BackupStatus{Location: backup}})
	}
	if first, again := poll(1, "a.db"), poll(2, "a.db"); first != again {
		t.Errorf("nothing has happened between\n%s\n%s", first, again)
	}
	if poll(1, "a.db") == poll(1, "b.db") {
		t.Error("a new snapshot does not count as a change")
	}
}

func TestAGoalIsMetOnlyWithItsVersionAndEndsOnARollback(t *testing.T) {
	upToDate := func(version uint64, status api.ConditionStatus, reason string) api.Status {
		return api.Status{ResourceVersion: version, Conditions: []api.Condition{{Type: api.ConditionUpToDate, Status: status, Reason: reason}}}
	}
	rollout := Goal{Condition: api.ConditionUpToDate, MinVersion: 2}
	for name, c := range map[string]struct {
		goal   Goal
		status api.Status
		met    bool
		err    error
	}{
		"a stage that has passed":       {Goal{Stage: api.StageScaleUp}, api.Status{Stage: api.StageHandOver}, true, nil},
		"a stage still to come":         {Goal{Stage: api.StageComplete}, api.Status{Stage: api.StageHandOver}, false, nil},
		"up to date with the change":    {rollout, upToDate(2, api.True, ""), true, nil},
		"up to date before the change":  {rollout, upToDate(1, api.True, ""), false, nil},
		"rolled back":                   {rollout, upToDate(2, api.False, api.ReasonRolledBack), false, ErrRolledBack},
		"another goal after a rollback": {Goal{Condition: api.ConditionAvailable}, upToDate(2, api.False, api.ReasonRolledBack), false, nil},
	} {
		if met, err := c.goal.check(c.status); met != c.met || !errors.Is(err, c.err) {
			t.Errorf("%s: got %t and %v", name, met, err)
		}
	}
}
