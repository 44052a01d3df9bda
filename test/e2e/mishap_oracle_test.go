package e2e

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
		equal(t, fmt.Sprint(held), e.explains(held.revision, held.value), want)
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
	for client := t.etcd(); revision == 0; t.must(t.ctx.Err()) {
		revision = t.count(t.ctx, client)
	}
	return revision
}

func (t *trial) keepCounting() (stop func()) {
	ctx, cancel := context.WithCancel(t.ctx)
	var running sync.WaitGroup
	client := t.etcd()
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			t.count(t.ctx, client)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.t.Cleanup(stop)
	return stop
}

// beginEra returns the counter's value.
func (t *trial) beginEra() string {
	client := t.etcd()
	t.eventually(func() error {
		reply, err := client.Get(t.ctx, counterKey)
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
	t.anchor.snapshot = filepath.Base(t.backdate(t.snapshot(), t.storeOf(t.follower()), time.Now().Add(-36*time.Hour)))
	t.expect(t.apply(func(cfg *api.Cluster) {
		if withSchedule(cfg); t.archives {
			archiving(cfg)
		}
		if t.often {
			cfg.Backup.Schedule = "@every 4s"
		}
	}), 0)
	t.until("a snapshot is saved", func(s api.Status) bool {
		return backedUp(s) && filepath.Base(s.LastBackup.Location) != t.anchor.snapshot
	})
	t.awaitTwoCopies(t.anchor.snapshot, t.Nodes()...)
	if t.archives {
		t.anchor.revision, t.anchor.base = t.archiveAll(), t.snapshotsIn(t.storeOf(t.unlucky))[1]
	}
}

// archiveAll writes once more, and waits until the archive has that.
func (t *trial) archiveAll() int64 {
	revision := t.countOnce()
	t.until("the last write is archived", func(s api.Status) bool { return backedUp(s) && s.Archive != nil && s.Archive.Revision >= revision })
	return revision
}

// beforeLossOfDisk waits until the loss of that host's store is one that the copies are meant to outlast.
func (t *trial) beforeLossOfDisk(h *sandbox.Host) {
	t.eventually(func() error {
		if len(t.holders(t.anchor.snapshot, t.nodesBut(h)...)) == 0 {
			return fmt.Errorf("only %s holds %s", h.Name, t.anchor.snapshot)
		}
		return nil
	})
}

// deleteBackup deletes or truncates every copy of the newest snapshot, or the newest segment. It spares the anchor's snapshot.
func (t *trial) deleteBackup() {
	var files []string
	for _, h := range t.Nodes() {
		found, _ := filepath.Glob(filepath.Join(t.storeOf(h), "*.db"))
		files = append(files, found...)
	}
	if t.archives && t.r.IntN(2) == 0 {
		files, _ = filepath.Glob(filepath.Join(t.storeOf(t.unlucky), "*.archive", "*.log"))
	}
	newest := filepath.Base(slices.MaxFunc(files, func(a, b string) int { return strings.Compare(filepath.Base(a), filepath.Base(b)) }))
	truncate := t.r.IntN(2) == 0
	for _, file := range files {
		if filepath.Base(file) != newest || newest == t.anchor.snapshot {
			continue
		}
		t.t.Log(file, truncate)
		// The file may be one that the anchor's revision is rebuilt from.
		if t.archives && t.anchor.revision > 0 && (file == t.anchor.base || file == t.segmentOf(t.anchor.revision)) {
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
		t.eventually(func() error {
			restored = t.on(t.nodesBut(t.unlucky)[0].Name, "restore", "--at", "latest", "--yes")
			return restored.Err()
		})
		t.explained("the restored cluster", t.eras, t.revisionIn(restored.Stdout), t.beginEra())
	})
}

func (t *trial) revertMachines() {
	t.withBundleMended(func() {
		revert := t.takeImages(t.ownStores && !t.storeBroken, func(h *sandbox.Host) { t.startWith(h, t.clocks[h.Name]...) })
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
	t.t.Helper()
	var keys int
	if _, err := fmt.Sscanf(regexp.MustCompile(`\d+ keys at revision \d+`).FindString(said), "%d keys at revision %d", &keys, &revision); err != nil || keys <= seeded {
		t.t.Fatalf("the data lacks keys, or is not described: %s", said)
	}
	return revision
}

func (t *trial) explained(what string, eras []era, revision int64, value string) {
	t.t.Helper()
	if !slices.ContainsFunc(eras, func(e era) bool { return e.explains(revision, value) }) {
		t.t.Errorf("%s has the value %s at revision %d, which the cluster never had: %v", what, value, revision, eras)
	}
}

// holds checks the data that the flag chooses, and returns the counter's value.
func (t *trial) holds(eras []era, flag, source string) string {
	t.t.Helper()
	got := t.Etcdpivot(t.ctx, "snapshot", "get", "-o", "raw", counterKey, flag, source)
	t.must(got.Err())
	// Only a replay says which revision it has reached.
	said := got.Stderr
	if !strings.Contains(said, "keys at revision") {
		snapshot := t.snapshotReport("verify", strings.TrimPrefix(flag+"="+source, "--from="))
		said = fmt.Sprintf("%d keys at revision %d", snapshot.Keys, snapshot.Revision)
	}
	t.explained(flag+" "+source, eras, t.revisionIn(said), got.Stdout)
	return got.Stdout
}

// restoresWhatIsClaimed reads every snapshot and span that is listed, and then restores the latest. It returns how many points it has read.
func (t *trial) restoresWhatIsClaimed() (points int) {
	// Nothing may be pruned between the listing and the reading.
	t.expect(t.apply(yearly, "--wait"), 0)
	if t.archives {
		t.archiveAll()
	}
	type listed struct {
		Location, Host string
		Restorable     *struct{ FromRevision, ToRevision int64 }
	}
	var all []listed
	var status api.Status
	t.eventually(func() error {
		status = t.until("it is backed up, and at rest", func(s api.Status) bool { return backedUp(s) && s.WaitingFor == "" })
		before := all
		time.Sleep(time.Second)
		if all = printed[[]listed](t.cluster, t.Etcdpivot(t.ctx, "snapshot", "list", "-o", "json")); !slices.EqualFunc(all, before, func(a, b listed) bool { return a.Location == b.Location }) {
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
		if t.ownStores {
			t.awaitTwoCopies(s.Location, t.Nodes()...)
		}
	}
	equal(t.t, "the value from before the faults", t.holds(t.eras[:1], "--at", time.Now().Add(-35*time.Hour).Format(time.RFC3339)), t.anchor.value)
	if t.archives && t.anchor.revision > 0 {
		t.holds(t.eras[:1], "--revision", fmt.Sprint(t.anchor.revision))
	}

	latest := t.holds(present, "--at", "latest")
	if t.archives {
		equal(t.t, "the latest value in the archive", latest, fmt.Sprint(t.writes))
	}
	t.run("restore", "--at", "latest", "--yes")
	equal(t.t, "the value after the restore", t.beginEra(), latest)
	t.holdsSeed(t.leader())
	return points + 3
}
