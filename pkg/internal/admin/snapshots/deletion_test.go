package snapshots

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/objects"
)

// timeline has ten revisions a second, and one object whose deletion begins at revision 1005.
type timeline struct {
	// changes are those of the object from then on.
	changes []int64
	// snapshots are the only points that the store has, if there are any.
	snapshots []int64
	// ahead is how far kube-apiserver's clock is ahead of the store's.
	ahead        time.Duration
	otherCluster bool
}

const tick = 100 * time.Millisecond

var timelineStart = time.Date(2025, 1, 15, 6, 0, 0, 0, time.UTC)

func timeOfRevision(revision int64) time.Time {
	return timelineStart.Add(time.Duration(revision) * tick)
}

func (l timeline) look(point catalog.Point) (s sighting, err error) {
	s.Revision, s.exists = point.Revision, !l.otherCluster
	if point.Revision == 0 {
		s.Revision = int64(point.Time.Sub(timelineStart) / tick)
	}
	if l.snapshots == nil {
		s.Replayed = &dbfile.Replayed{Time: timeOfRevision(s.Revision)}
	} else {
		after, _ := slices.BinarySearch(l.snapshots, s.Revision+1)
		if point.Revision > 0 || after == 0 {
			return s, errors.New("the store lacks that point")
		}
		s.Revision, s.Taken = l.snapshots[after-1], timeOfRevision(l.snapshots[after-1])
	}
	if after, _ := slices.BinarySearch(l.changes, s.Revision+1); after > 0 && s.exists {
		s.begunBy = l.changes[after-1]
	}
	return s, nil
}

func TestTheLastPointBeforeADeletionIsFound(t *testing.T) {
	few, many := []int64{1005, 1007, 1060}, []int64{}
	for revision := int64(1005); revision < 2000; revision += 3 {
		many = append(many, revision)
	}
	for name, test := range map[string]struct {
		timeline
		want string
	}{
		"a few changes":          {timeline{changes: few}, "--revision 1004"},
		"many changes":           {timeline{changes: many}, "--revision 1004"},
		"a clock that is ahead":  {timeline{changes: many, ahead: 40 * time.Second}, "--revision 1004"},
		"a clock that is behind": {timeline{changes: many, ahead: -40 * time.Second}, "--revision 1004"},
		"snapshots in the same second": {timeline{changes: few, snapshots: []int64{10, 1002, 1008, 1500}},
			"--at 2025-01-15T06:01:40.799999Z, the snapshot of revision 1002"},
		"no snapshot that is old enough": {timeline{changes: few, snapshots: []int64{1008}}, ""},
		"another cluster's store":        {timeline{changes: few, otherCluster: true}, ""},
	} {
		deletion := objects.Deletion{Began: timeOfRevision(1005).Add(test.ahead).Truncate(time.Second), Revision: slices.Max(test.changes)}
		got, found := lastBefore([]objects.Deletion{deletion}, timeOfRevision(2000), test.look)
		if found != (test.want != "") || found && got != test.want {
			t.Errorf("%s: got %q (found: %t), want %q", name, got, found, test.want)
		}
	}
}
