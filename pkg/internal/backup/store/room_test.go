package store

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

func TestTheReserveCoversGrowthACopyAndTheLog(t *testing.T) {
	store, member := t.TempDir(), backuptest.NeighbourWith(t, api.GiB)
	for name, c := range map[string]struct {
		neighbours  []datadir.Dir
		quota, want api.Size
	}{
		"the database may double":   {[]datadir.Dir{member}, 8 * api.GiB, 3*api.GiB + logReserve},
		"the quota caps it":         {[]datadir.Dir{member}, api.GiB, api.GiB + logReserve},
		"one member is named twice": {[]datadir.Dir{member, member}, 0, 3*api.GiB + logReserve},
		"two members":               {[]datadir.Dir{member, backuptest.NeighbourWith(t, api.GiB)}, 0, 6*api.GiB + 2*logReserve},
		"the log is elsewhere":      {[]datadir.Dir{{Data: member.Data, WALRoot: "/proc"}}, 0, 3 * api.GiB},
		"there is no database":      {[]datadir.Dir{{Data: t.TempDir()}}, 0, 0},
	} {
		if got := ReserveAt(store, c.neighbours, c.quota).Size; got != c.want {
			t.Errorf("%s: the reserve is %s, want %s", name, got, c.want)
		}
	}
}
