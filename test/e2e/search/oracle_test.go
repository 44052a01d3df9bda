package search

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// counterKey is written over and over, each time with a new value. Its value says which moment a backup holds.
const counterKey = "/counter"

// oracle records what the cluster has held, to check its backups against.
type oracle struct {
	// archives says that the archive is on, and often that snapshots are taken every few seconds.
	archives, often bool
	// eras begin with the start, and with each restore or revert. The last is the present one.
	eras   []era
	writes int
	// anchor is the point from before the faults that must still be there at the end.
	anchor struct {
		// base is the snapshot that the archive rebuilds the revision from.
		snapshot, base, value string
		revision              int64
	}
}

// era is one unbroken history of the counter.
type era struct {
	// acknowledged are in the order of their revisions. The first is the value that the era began with.
	acknowledged []counted
	// unknown are the values of the writes that failed, and may have been applied all the same.
	unknown []string
}

type counted struct {
	revision int64
	value    string
}

// explains reports whether the counter may have had the value at that revision.
func (e era) explains(revision int64, value string) bool {
	next := slices.IndexFunc(e.acknowledged, func(c counted) bool { return c.revision > revision })
	if next < 0 {
		next = len(e.acknowledged)
	}
	return next > 0 && (e.acknowledged[next-1].value == value || slices.Contains(e.unknown, value))
}

func TestTheOracleSeesWrongData(t *testing.T) {
	e := era{acknowledged: []counted{{10, "a"}, {20, "b"}}, unknown: []string{"c"}}
	for held, want := range map[counted]bool{{9, "a"}: false, {19, "a"}: true, {19, "b"}: false, {20, "a"}: false, {21, "b"}: true, {21, "c"}: true, {21, "d"}: false} {
		e2e.Equal(t, fmt.Sprint(held), e.explains(held.revision, held.value), want)
	}
}

func (t *trial) present() *era { return &t.eras[len(t.eras)-1] }

// count writes the next value, and returns its revision, or 0.
func (t *trial) count(ctx context.Context, client *clientv3.Client) int64 {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	t.writes++
	e, value := t.present(), fmt.Sprint(t.writes)
	reply, err := client.Put(ctx, counterKey, value)
	if err != nil {
		e.unknown = append(e.unknown, value)
		return 0
	}
	e.acknowledged = append(e.acknowledged, counted{reply.Header.Revision, value})
	return reply.Header.Revision
}

func (t *trial) countOnce() (revision int64) {
	for client := t.EtcdOf(); revision == 0; t.Must(t.Ctx.Err()) {
		revision = t.count(t.Ctx, client)
	}
	return revision
}

func (t *trial) keepCounting() (stop func()) {
	ctx, cancel := context.WithCancel(t.Ctx)
	var running sync.WaitGroup
	client := t.EtcdOf()
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			t.count(t.Ctx, client)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.T.Cleanup(stop)
	return stop
}

// beginEra returns the counter's value.
func (t *trial) beginEra() string {
	client := t.EtcdOf()
	t.Eventually(func() error {
		reply, err := client.Get(t.Ctx, counterKey)
		if err == nil {
			t.eras = append(t.eras, era{acknowledged: []counted{{reply.Kvs[0].ModRevision, string(reply.Kvs[0].Value)}}})
		}
		return err
	})
	return t.present().acknowledged[0].value
}

// beginBackups also makes the anchor: a revision in the archive, and a snapshot that is dated yesterday.
func (t *trial) beginBackups() {
	t.eras = []era{{}}
	t.anchor.revision = t.countOnce()
	t.anchor.value = fmt.Sprint(t.writes)
	t.anchor.snapshot = filepath.Base(t.Backdate(t.Snapshot(), t.StoreOf(t.Follower()), time.Now().Add(-36*time.Hour)))
	t.Expect(t.Apply(func(cfg *api.Cluster) {
		if e2e.WithSchedule(cfg); t.archives {
			e2e.Archiving(cfg)
		}
		if t.often {
			cfg.Backup.Schedule = "@every 4s"
		}
	}), 0)
	t.Until("a snapshot is saved", func(s api.Status) bool {
		return e2e.BackedUp(s) && filepath.Base(s.LastBackup.Location) != t.anchor.snapshot
	})
	t.AwaitTwoCopies(t.anchor.snapshot, t.Nodes()...)
	if t.archives {
		t.anchor.revision, t.anchor.base = t.archiveAll(), t.SnapshotsIn(t.StoreOf(t.unlucky))[1]
	}
}

// archiveAll writes once more, and waits until the archive has that.
func (t *trial) archiveAll() int64 {
	revision := t.countOnce()
	t.Until("the last write is archived", func(s api.Status) bool { return e2e.BackedUp(s) && s.Archive != nil && s.Archive.Revision >= revision })
	return revision
}

// beforeLossOfDisk waits until the loss of that host's store is one that the copies are meant to outlast.
func (t *trial) beforeLossOfDisk(h *sandbox.Host) {
	t.Eventually(func() error {
		if len(t.Holders(t.anchor.snapshot, t.NodesBut(h)...)) == 0 {
			return fmt.Errorf("only %s holds %s", h.Name, t.anchor.snapshot)
		}
		return nil
	})
}

// deleteBackup deletes or truncates every copy of the newest snapshot, or the newest segment. It spares the anchor's snapshot.
func (t *trial) deleteBackup() {
	var files []string
	for _, h := range t.Nodes() {
		found, _ := filepath.Glob(filepath.Join(t.StoreOf(h), "*.db"))
		files = append(files, found...)
	}
	if t.archives && t.r.IntN(2) == 0 {
		files, _ = filepath.Glob(filepath.Join(t.StoreOf(t.unlucky), "*.archive", "*.log"))
	}
	newest := filepath.Base(slices.MaxFunc(files, func(a, b string) int { return strings.Compare(filepath.Base(a), filepath.Base(b)) }))
	truncate := t.r.IntN(2) == 0
	for _, file := range files {
		if filepath.Base(file) != newest || newest == t.anchor.snapshot {
			continue
		}
		t.T.Log(file, truncate)
		// The file may be one that the anchor's revision is rebuilt from.
		if t.archives && t.anchor.revision > 0 && (file == t.anchor.base || file == t.SegmentOf(t.anchor.revision)) {
			t.anchor.revision = 0
		}
		if truncate {
			_ = os.Truncate(file, 10)
		} else {
			_ = os.Remove(file)
		}
	}
}

// withBundleMended lets every host record what do changes.
func (t *trial) withBundleMended(do func()) {
	if t.bundle != nil {
		t.mendBundle()
		defer t.failBundle()
	}
	do()
	t.servesInFull()
}

func (t *trial) restoreLatest() {
	if t.storeBroken && t.archives {
		return
	}
	t.withBundleMended(func() {
		var restored sandbox.Result
		// A deleted backup is refused until its loss has been made up for, and one may be pruned while it is read.
		t.Eventually(func() error {
			restored = t.On(t.NodesBut(t.unlucky)[0].Name, "restore", "--at", "latest", "--yes")
			return restored.Err()
		})
		t.explained("the restored cluster", t.eras, t.revisionIn(restored.Stdout), t.beginEra())
	})
}

func (t *trial) revertMachines() {
	t.withBundleMended(func() {
		revert := t.TakeImages(t.OwnStores && !t.storeBroken, func(h *sandbox.Host) { t.StartWith(h, t.clocks[h.Name]...) })
		t.servesInFull()
		for range t.r.IntN(20) {
			t.countOnce()
		}
		if t.archives && !t.storeBroken {
			t.archiveAll()
		}
		revert()
		lost := *t.present()
		t.beginEra()
		// What came before the images is part of the new era too.
		e := t.present()
		shared := slices.DeleteFunc(slices.Clone(lost.acknowledged), func(c counted) bool { return c.revision >= e.acknowledged[0].revision })
		e.acknowledged, e.unknown = append(shared, e.acknowledged...), slices.Clone(lost.unknown)
	})
}

// revisionIn reads what a command says of the data that it has opened, which must have the seeded keys.
func (t *trial) revisionIn(said string) (revision int64) {
	t.T.Helper()
	var keys int
	if _, err := fmt.Sscanf(regexp.MustCompile(`\d+ keys at revision \d+`).FindString(said), "%d keys at revision %d", &keys, &revision); err != nil || keys <= e2e.Seeded {
		t.T.Fatalf("the data lacks keys, or is not described: %s", said)
	}
	return revision
}

func (t *trial) explained(what string, eras []era, revision int64, value string) {
	t.T.Helper()
	if !slices.ContainsFunc(eras, func(e era) bool { return e.explains(revision, value) }) {
		t.T.Errorf("%s has the value %s at revision %d, which the cluster never had: %v", what, value, revision, eras)
	}
}

// holds checks the data that the flag chooses, and returns the counter's value.
func (t *trial) holds(eras []era, flag, source string) string {
	t.T.Helper()
	got := t.Etcdpivot(t.Ctx, "snapshot", "get", "-o", "raw", counterKey, flag, source)
	t.Must(got.Err())
	// Only a replay says which revision it has reached.
	said := got.Stderr
	if !strings.Contains(said, "keys at revision") {
		snapshot := t.SnapshotReport("verify", strings.TrimPrefix(flag+"="+source, "--from="))
		said = fmt.Sprintf("%d keys at revision %d", snapshot.Keys, snapshot.Revision)
	}
	t.explained(flag+" "+source, eras, t.revisionIn(said), got.Stdout)
	return got.Stdout
}

// restoresWhatIsClaimed reads every snapshot and span that is listed, and then restores the latest. It returns how many points it has read.
func (t *trial) restoresWhatIsClaimed() (points int) {
	// Nothing may be pruned between the listing and the reading.
	t.Expect(t.Apply(e2e.Yearly, "--wait"), 0)
	if t.archives {
		t.archiveAll()
	}
	type listed struct {
		Location, Host string
		Restorable     *struct{ FromRevision, ToRevision int64 }
	}
	var all []listed
	var status api.Status
	t.Eventually(func() error {
		status = t.Until("it is backed up, and at rest", func(s api.Status) bool { return e2e.BackedUp(s) && s.WaitingFor == "" })
		before := all
		time.Sleep(time.Second)
		if all = e2e.Printed[[]listed](t.Cluster, t.Etcdpivot(t.Ctx, "snapshot", "list", "-o", "json")); !slices.EqualFunc(all, before, func(a, b listed) bool { return a.Location == b.Location }) {
			return fmt.Errorf("the stores still change: %v", all)
		}
		return nil
	})
	present := t.eras[len(t.eras)-1:]
	t.holds(present, "--from", status.LastBackup.Location)
	for _, s := range all {
		t.holds(t.eras, "--from", strings.TrimPrefix(s.Host+":"+s.Location, ":"))
		if points++; s.Restorable != nil {
			from, to := s.Restorable.FromRevision, s.Restorable.ToRevision
			for _, revision := range []int64{from + t.r.Int64N(to-from+1), to} {
				t.holds(t.eras, "--revision", fmt.Sprint(revision))
				points++
			}
		}
		if t.OwnStores {
			t.AwaitTwoCopies(s.Location, t.Nodes()...)
		}
	}
	e2e.Equal(t.T, "the value from before the faults", t.holds(t.eras[:1], "--at", time.Now().Add(-35*time.Hour).Format(time.RFC3339)), t.anchor.value)
	if t.archives && t.anchor.revision > 0 {
		t.holds(t.eras[:1], "--revision", fmt.Sprint(t.anchor.revision))
	}

	latest := t.holds(present, "--at", "latest")
	if t.archives {
		e2e.Equal(t.T, "the latest value in the archive", latest, fmt.Sprint(t.writes))
	}
	t.Run("restore", "--at", "latest", "--yes")
	e2e.Equal(t.T, "the value after the restore", t.beginEra(), latest)
	t.HoldsSeed(t.Leader())
	return points + 3
}
