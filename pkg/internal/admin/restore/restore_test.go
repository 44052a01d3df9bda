package restore

import (
	"errors"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
)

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
		c.opts.Review = func(Plan) { reviewed = true }
		if approved, err := c.opts.approve(Plan{}); !reviewed || approved != c.approved || !errors.Is(err, c.err) {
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
