package backup

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestASaveThatWouldTakeEtcdsRoomFailsAndPrunesNothing(t *testing.T) {
	free, err := datadir.Free(t.TempDir())
	must(t, err)
	dir, crowded := dirWith(t, oldest, older, old, future), backuptest.NeighbourWith(t, free)
	_, err = saveTo(t.Context(), dir, replaying(backuptest.Fixture(t, "3.6.5")), keeping(9, Options{Neighbours: []datadir.Dir{crowded}}))
	backuptest.FailsWith(t, err, "none was pruned", crowded.Data, "another disk")
	backuptest.Holds(t, dir, oldest, older, old, future)
}

func TestBackupsArePrunedForRoomOnlyIfThatIsEnough(t *testing.T) {
	// The disk has 10,000 bytes, of which 2,000 are to stay free. The store holds four snapshots of one size, and a fifth comes.
	for name, c := range map[string]struct {
		size, free, reserve api.Size
		pruned              int
		refusal             string
	}{
		"there is room":                         {size: 100, free: 2100},
		"one makes room":                        {size: 100, free: 2099, pruned: 1},
		"all but the newest make room":          {size: 100, free: 1800, pruned: 3},
		"none would keep the fifth free":        {size: 500, free: 900, refusal: "a fifth"},
		"small ones fit beside other files":     {size: 40, free: 900},
		"nor do other files nibble at them":     {size: 40, free: 1999},
		"they do not take the fifth themselves": {size: 40, free: 2000, pruned: 1},
		"they then stay within a fiftieth":      {size: 50, free: 900, pruned: 1},
		"the reserve is more than the fifth":    {size: 100, free: 3000, reserve: 3000, pruned: 1},
		"none would keep etcd's reserve free":   {size: 10, free: 900, reserve: 1000, refusal: "to grow and defragment"},
	} {
		var listing catalog.Listing
		for day := range 4 {
			s, _ := catalog.NewSnapshot("prod", time.Date(2020, 1, 1+day, 0, 0, 0, 0, time.UTC), false, false)
			listing.Files = append(listing.Files, state.StoredFile{Name: s.Name, Size: int64(c.size)})
		}
		var pruned int
		b := budget{
			reserve: store.Reserve{Size: c.reserve}, disk: 10_000, policy: catalog.Policy{For: catalog.Schedule, Keep: 4},
			free: func() (api.Size, error) { return c.free, nil },
			own: func() (catalog.Catalog, error) {
				return catalog.Read(state.Origin{Cluster: "prod"}, time.Now(), listing), nil
			},
			remove: func(doomed catalog.Catalog) error {
				c.free, pruned = c.free+doomed.Size(), pruned+len(doomed.Snapshots)
				return nil
			},
		}
		_, err := b.guard(io.Discard, func() (int64, int64) { return 0, 0 }).Write(make([]byte, c.size))
		if pruned != c.pruned || (b.shed != nil) != (pruned > 0) || (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: it pruned %d, noted %+v, and returned %v", name, pruned, b.shed, err)
		}
	}
}
