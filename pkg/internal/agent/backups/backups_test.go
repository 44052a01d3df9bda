package backups

import (
	"io"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/internal/hosttest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestReportSaysWhenASnapshotIsDue(t *testing.T) {
	for name, c := range map[string]struct {
		age                    time.Duration
		due, overdue, misdated bool
	}{
		"just taken":             {age: time.Minute},
		"on its way":             {age: time.Hour + time.Minute, due: true},
		"late":                   {age: time.Hour + overdueAfter + time.Minute, due: true, overdue: true},
		"under a clock in error": {age: -24 * time.Hour, due: true, misdated: true},
	} {
		store := hosttest.New(t)
		d := hosttest.Pinned(store, 1)
		d.Config.Backup.Schedule = "@every 1h"
		store.Adopt(d)
		hosttest.Must(t, store.Bundle.BackupFile().Write(state.BackupState{Taken: time.Now().Add(-c.age), Location: "there"}))
		runner, err := New(store, io.Discard, func() {})
		hosttest.Must(t, err)
		if got := runner.Report(); got.Due != c.due || got.Overdue != c.overdue || (got.Misdated != nil) != c.misdated {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestRepeatedRequestTakesOneSnapshot(t *testing.T) {
	runner, err := New(hosttest.New(t), io.Discard, func() {})
	hosttest.Must(t, err)
	runner.Request(4)
	runner.Request(4)
	if !runner.Report().Running || len(runner.asked) != 1 {
		t.Errorf("%d requests wait, and the report is %+v", len(runner.asked), runner.Report())
	}
}
