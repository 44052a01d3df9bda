package admin

import (
	"errors"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
)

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

func TestAPlanIsReviewedAndThenNeedsConfirmation(t *testing.T) {
	declined := errors.New("declined")
	decline := func(string) error { return declined }
	for name, c := range map[string]struct {
		opts     ReplaceOptions
		approved bool
		err      error
	}{
		"confirmed":                      {ReplaceOptions{Confirm: func(string) error { return nil }}, true, nil},
		"confirmed in advance":           {ReplaceOptions{}, true, nil},
		"declined":                       {ReplaceOptions{Confirm: decline}, false, declined},
		"a dry run asks nobody":          {ReplaceOptions{DryRun: true, Confirm: decline}, false, nil},
		"a dry run confirmed in advance": {ReplaceOptions{DryRun: true}, false, nil},
	} {
		var reviewed bool
		c.opts.Review = func(RestorePlan) { reviewed = true }
		if approved, err := c.opts.approve(RestorePlan{}); !reviewed || approved != c.approved || !errors.Is(err, c.err) {
			t.Errorf("%s: reviewed %t, approved %t, error %v", name, reviewed, approved, err)
		}
	}
}

func TestARestoreRaisesTheQuotaOnlyForDataThatWouldFillIt(t *testing.T) {
	for _, c := range []struct {
		live, want api.Size
		compaction api.CompactionMode
	}{
		{live: 89 * api.MiB},
		{live: 90 * api.MiB, want: 135 * api.MiB},
		{live: 3 * api.GiB, want: 5 * api.GiB},
		// Without compaction the file never shrinks to its live data.
		{live: api.MiB, compaction: api.CompactionOff, want: 6 * api.GiB},
	} {
		var cfg api.Cluster
		cfg.Storage.Quota, cfg.Maintenance.Compaction.Mode = 100*api.MiB, c.compaction
		if got := quotaFor(dbfile.Contents{LiveSize: c.live, Size: int64(4 * api.GiB)}, cfg); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
