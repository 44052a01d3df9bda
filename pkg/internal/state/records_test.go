package state

import (
	"testing"
	"time"
)

func TestLeasesAreReusedOnlyJustAfterTheHostHasSeenARestore(t *testing.T) {
	founded, restored := Identity{Lineage: 1, ID: 1}, Identity{Lineage: 1, Generation: 9, ID: 2}
	seen := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	for name, c := range map[string]struct {
		old, next   Record
		after, want time.Duration
	}{
		"at once":                     {Record{Cluster: founded}, Record{Cluster: restored}, 0, leaseReuse},
		"after a restart":             {Record{Cluster: founded}, Record{Cluster: restored}, time.Minute, leaseReuse - time.Minute},
		"later":                       {Record{Cluster: founded}, Record{Cluster: restored}, leaseReuse + time.Second, 0},
		"with the clock set back":     {Record{Cluster: founded}, Record{Cluster: restored}, -time.Hour, 0},
		"restored on a new host":      {Record{}, Record{Cluster: restored, Restoring: restored.ID}, 0, leaseReuse},
		"a new host that joins":       {Record{}, Record{Cluster: restored}, 0, 0},
		"a new member of one cluster": {Record{Cluster: restored}, Record{Cluster: restored}, 0, 0},
	} {
		if got := c.next.Succeeding(c.old, seen).LeaseReuseLeft(seen.Add(c.after)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
