package admin

import (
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
