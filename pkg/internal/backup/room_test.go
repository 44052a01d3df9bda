package backup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

// neighbourWith returns a data directory whose database is a sparse file of that size.
func neighbourWith(t *testing.T, size api.Size) datadir.Dir {
	dir := datadir.Dir{Data: t.TempDir()}
	must(t, os.MkdirAll(filepath.Dir(dir.DB()), 0o700))
	must(t, os.WriteFile(dir.DB(), nil, 0o600))
	must(t, os.Truncate(dir.DB(), int64(size)))
	return dir
}

func TestASaveThatWouldTakeEtcdsRoomFailsAndSparesTheNewest(t *testing.T) {
	free, err := datadir.Free(t.TempDir())
	must(t, err)
	snapshot, crowded := fixture(t, "3.6.5"), neighbourWith(t, free)
	for keep, c := range map[int]struct {
		says string
		left []string
	}{
		0: {"none was pruned", []string{oldest, older, old, future}},
		9: {"pruned to make room (2)", []string{old, future}},
	} {
		dir := dirWith(t, oldest, older, old, future)
		_, err := Save(t.Context(), dir, replay(snapshot), Options{Cluster: "prod", Keep: keep, Neighbours: []datadir.Dir{crowded}})
		failsWith(t, err, c.says, crowded.Data, "another disk")
		holds(t, dir, c.left...)
	}
}

func TestTheReserveCoversGrowthACopyAndTheLog(t *testing.T) {
	store, member := t.TempDir(), neighbourWith(t, api.GiB)
	for name, c := range map[string]struct {
		neighbours  []datadir.Dir
		quota, want api.Size
	}{
		"the database may double":   {[]datadir.Dir{member}, 8 * api.GiB, 3*api.GiB + logReserve},
		"the quota caps it":         {[]datadir.Dir{member}, api.GiB, api.GiB + logReserve},
		"one member is named twice": {[]datadir.Dir{member, member}, 0, 3*api.GiB + logReserve},
		"two members":               {[]datadir.Dir{member, neighbourWith(t, api.GiB)}, 0, 6*api.GiB + 2*logReserve},
		"the log is elsewhere":      {[]datadir.Dir{{Data: member.Data, WALRoot: "/proc"}}, 0, 3 * api.GiB},
		"there is no database":      {[]datadir.Dir{{Data: t.TempDir()}}, 0, 0},
	} {
		if got := reserveAt(store, c.neighbours, c.quota).size; got != c.want {
			t.Errorf("%s: the reserve is %s, want %s", name, got, c.want)
		}
	}
}

func TestRoomIsMadeOnlyAsItIsNeeded(t *testing.T) {
	free, removable := api.Size(110), 2
	guard := reserveWriter{
		w:       writerFunc(func(p []byte) (int, error) { free -= api.Size(len(p)); return len(p), nil }),
		reserve: reserve{size: 100},
		free:    func() (api.Size, error) { return free, nil },
		makeRoom: func() (bool, error) {
			if removable == 0 {
				return false, nil
			}
			free, removable = free+10, removable-1
			return true, nil
		},
	}
	for _, left := range []int{2, 1, 0} {
		if _, err := guard.Write(make([]byte, 10)); err != nil || removable != left {
			t.Fatalf("%d are left to remove, want %d: %v", removable, left, err)
		}
	}
	if _, err := guard.Write([]byte{0}); err == nil || free != guard.reserve.size {
		t.Errorf("%d bytes are free after a write into the reserve: %v", free, err)
	}
}
