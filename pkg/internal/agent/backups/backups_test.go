package backups

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/internal/hosttest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestAHostClaimsOnlyWhatItsStoreHolds(t *testing.T) {
	var d state.ClusterState
	d.Config.Name, d.Config.Backup.Schedule, d.Cluster = "c", "@every 1h", state.Identity{Lineage: 1, ID: 2}
	own, restored, other := d.Origin(), state.Origin{Lineage: 1, ID: 1}, state.Origin{Lineage: 7, ID: 7}
	for name, c := range map[string]struct {
		age, seenAgo        time.Duration
		origin              state.Origin
		reason              catalog.Reason
		claim, due, overdue bool
		says                string
	}{
		"just taken":             {age: time.Minute, origin: own, reason: catalog.Schedule, claim: true},
		"on its way":             {age: time.Hour + time.Minute, origin: own, reason: catalog.Schedule, claim: true, due: true},
		"late":                   {age: time.Hour + overdueAfter + time.Minute, origin: own, reason: catalog.Schedule, claim: true, due: true, overdue: true},
		"under a clock in error": {age: -24 * time.Hour, origin: own, reason: catalog.Schedule, due: true, says: ".v1.db"},
		"not scheduled":          {origin: own, reason: catalog.Event, claim: true, due: true},
		"from before a restore":  {origin: restored, reason: catalog.Schedule, says: "present data"},
		"another cluster's":      {origin: other, reason: catalog.Schedule, due: true, says: "--cluster 7"},
		"not seen lately":        {origin: own, reason: catalog.Schedule, seenAgo: evidenceLife + time.Second, says: "cannot be listed"},
	} {
		s, _ := catalog.NewSnapshot("c", time.Now().Add(-c.age), false, false)
		s.Origin, s.Reason = c.origin, c.reason
		v := view{seen: time.Now().Add(-c.seenAgo)}
		v.catalog = catalog.Read(own, time.Now(), catalog.Listing{Files: []state.StoredFile{{Name: s.Name}, {Name: s.NoteName()}}})
		var got state.BackupState
		v.describe(&got, state.BackupState{}, d, time.Now())
		if said := fmt.Sprint(got.Missing, got.Others, got.Misdated); (got.Location != "") != c.claim || got.Due != c.due || got.Overdue != c.overdue || !strings.Contains(said, c.says) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestOnlyALaterListingShowsThatASnapshotIsGone(t *testing.T) {
	var d state.ClusterState
	d.Config.Backup.Schedule = "@every 1h"
	saved := time.Now()
	for after, want := range map[time.Duration]string{-time.Millisecond: "", time.Millisecond: "its store no longer holds a sound /backups/new"} {
		var got state.BackupState
		view{seen: saved.Add(after), saved: saved}.describe(&got, state.BackupState{Taken: saved, Location: "/backups/new"}, d, saved)
		if got.Missing != want || got.Location != "" {
			t.Errorf("an empty listing that began %s after the save gives %+v", after, got)
		}
	}
}

func TestOneWrongClockIsOutvoted(t *testing.T) {
	for _, c := range []struct {
		others []time.Duration
		want   time.Duration
	}{
		{nil, 0},
		{[]time.Duration{time.Hour}, 0},
		{[]time.Duration{-time.Hour}, 0},
		{[]time.Duration{time.Hour, 0}, 0},
		{[]time.Duration{-time.Hour, -time.Hour}, -time.Hour},
		{[]time.Duration{time.Hour, time.Hour, time.Hour, 0}, time.Hour},
	} {
		var k clock
		for i, ahead := range c.others {
			k.note(map[string]reading{fmt.Sprint(i): {time.Now().Add(ahead).Round(0), time.Now()}}, func(string) bool { return true })
		}
		if got := k.offset().Round(time.Minute); got != c.want {
			t.Errorf("beside clocks that are %v ahead, the offset is %s", c.others, got)
		}
	}
}

func TestRepeatedRequestTakesOneSnapshot(t *testing.T) {
	keeper, err := NewKeeper(NewStore(hosttest.New(t), nil, nil, io.Discard), nil, func() {})
	hosttest.Must(t, err)
	keeper.Request(state.BackUpRequest{})
	keeper.Request(state.BackUpRequest{})
	if !keeper.Report().Running || len(keeper.asked) != 1 {
		t.Errorf("%d requests wait, and the report is %+v", len(keeper.asked), keeper.Report())
	}
}
