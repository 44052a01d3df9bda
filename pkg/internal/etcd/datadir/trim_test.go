package datadir_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// churned returns a stopped member with old segments and free pages, and its revision.
func churned(t *testing.T, separateWAL bool) (datadir.Dir, int64) {
	t.Helper()
	dir := newDir(t, separateWAL)
	cfg := configFor(dir)
	cfg.SnapshotCount, cfg.MaxWalFiles = 10, 0
	e, err := embed.StartEtcd(cfg)
	must(t, err)
	defer e.Close()
	<-e.Server.ReadyNotify()
	for range 100 {
		_, err := e.Server.Put(t.Context(), &pb.PutRequest{Key: []byte("a"), Value: bytes.Repeat([]byte("x"), 30<<10)})
		must(t, err)
	}
	_, err = e.Server.Compact(t.Context(), &pb.CompactionRequest{Revision: e.Server.KV().Rev(), Physical: true})
	must(t, err)
	_, err = e.Server.Put(t.Context(), &pb.PutRequest{Key: []byte("zeros"), Value: make([]byte, 10<<10)})
	must(t, err)
	return dir, e.Server.KV().Rev()
}

func setAside(t *testing.T, dir datadir.Dir, move func(string, time.Time) (string, error)) datadir.Dir {
	t.Helper()
	_, err := move("a test asked for it", time.Now())
	must(t, err)
	return dir.SetAsideCopies()[0]
}

func filesIn(dir, pattern string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, pattern))
	return files
}

func leaveBesideDB(t *testing.T, dir datadir.Dir, names ...string) {
	t.Helper()
	for _, name := range names {
		must(t, os.WriteFile(filepath.Join(filepath.Dir(dir.DB()), name), []byte(payload), 0o600))
	}
}

func TestAReplacedCopyKeepsOnlyWhatEtcdReads(t *testing.T) {
	for _, separateWAL := range []bool{false, true} {
		dir, revision := churned(t, separateWAL)
		replaced := []state.Identity{{ID: dir.Inspect().Cluster}}
		ahead := fmt.Sprintf("%016x.snap.db", 1<<20)
		leaveBesideDB(t, dir, ahead, fmt.Sprintf("%016x.snap.db", 5), "tmp123", "db.tmp.456")
		aside := setAside(t, dir, dir.SetAside)
		before := dir.SetAsideRoom()

		work, due := aside.Trimming(replaced)
		if !due || !work.Replaced {
			t.Fatalf("the work is %+v, due: %t", work, due)
		}
		must(t, work.Run())
		after := dir.SetAsideRoom()
		// Only Linux frees the pages, which are half of it.
		limit := map[bool]api.Size{true: before.Size / 5, false: before.Size * 3 / 4}[runtime.GOOS == "linux"]
		if t.Logf("%s became %s", before.Size, after.Size); after.Size > limit || len(after.Paths) != len(dir.Roots()) {
			t.Errorf("%+v became %+v", before, after)
		}
		snap := filepath.Dir(aside.DB())
		if left := slices.Concat(filesIn(snap, "*.snap.db"), filesIn(snap, "*tmp*")); !slices.Equal(left, []string{filepath.Join(snap, ahead)}) {
			t.Errorf("beside the database are %q", left)
		}
		if _, due := aside.Trimming(replaced); due {
			t.Error("it is to be trimmed again")
		}
		must(t, aside.Verify())
		if got := startEtcd(t, aside).revision; got != revision {
			t.Errorf("etcd finds revision %d, not %d", got, revision)
		}
	}
}

func TestEvidenceKeepsItsOldSegments(t *testing.T) {
	for name, withNotice := range map[string]bool{"of a cluster that was not replaced": false, "with a notice": true} {
		dir, _ := churned(t, false)
		leaveBesideDB(t, dir, "tmp123")
		segments, move := len(filesIn(dir.WAL(), "*.wal")), dir.SetAside
		var replaced []state.Identity
		if withNotice {
			replaced, move = []state.Identity{{ID: dir.Inspect().Cluster}}, dir.SetAsideWithNotice
		}
		aside := setAside(t, dir, move)
		work, _ := aside.Trimming(replaced)
		must(t, work.Run())
		if _, due := aside.Trimming(replaced); due || len(filesIn(aside.WAL(), "*.wal")) != segments {
			t.Errorf("%s: it has %q of %d segments, and more is due: %t", name, filesIn(aside.WAL(), "*.wal"), segments, due)
		}
	}
}

func TestADamagedCopyIsNotTrimmed(t *testing.T) {
	dir, _ := churned(t, false)
	replaced := []state.Identity{{ID: dir.Inspect().Cluster}}
	leaveBesideDB(t, dir, fmt.Sprintf("%016x.snap.db", 5))
	must(t, os.WriteFile(dir.DB(), bytes.Repeat([]byte{1}, 64<<10), 0o600))
	aside := setAside(t, dir, dir.SetAside)
	before := dir.SetAsideRoom()
	work, _ := aside.Trimming(replaced)
	if err := work.Run(); err == nil || dir.SetAsideRoom().Size != before.Size {
		t.Errorf("%s became %s: %v", before.Size, dir.SetAsideRoom().Size, err)
	}
}

func TestSettingAsideDropsOnlyPadding(t *testing.T) {
	const allocated = 64 << 20
	for name, afterBreak := range map[string]string{"sound": "", "damaged": payload} {
		dir := newDir(t, false)
		startEtcd(t, dir).stop()
		segment := filesIn(dir.WAL(), "*.wal")[0]
		written, err := os.ReadFile(segment)
		must(t, err)
		must(t, os.WriteFile(segment, append(written, afterBreak...), 0o600))
		must(t, os.Truncate(segment, allocated))
		must(t, os.WriteFile(filepath.Join(dir.WAL(), "0.tmp"), make([]byte, 4096), 0o600))

		aside := setAside(t, dir, dir.SetAside)
		kept, err := os.ReadFile(filepath.Join(aside.WAL(), filepath.Base(segment)))
		must(t, err)
		if want := bytes.TrimRight(append(written, afterBreak...), "\x00"); !bytes.HasPrefix(kept, want) || len(kept) > allocated/2 {
			t.Errorf("%s: %d bytes are kept, of which %d were written", name, len(kept), len(want))
		}
		if spare := filesIn(aside.WAL(), "*.tmp"); len(spare) > 0 {
			t.Errorf("%s: %q is kept", name, spare)
		}
		if afterBreak == "" {
			must(t, aside.Verify())
		}
	}
}

func TestACopyThatEtcdRunsOnIsLeftAlone(t *testing.T) {
	dir := newDir(t, false)
	startEtcd(t, dir)
	if err := dir.DropPadding(); err == nil || !strings.Contains(err.Error(), "locked") {
		t.Errorf("got %v", err)
	}
}
