package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var pointRestores = flag.Int("point-restores", 3, "how many random revisions TestRestoresToRandomRevisions restores")

func archiving(cfg *api.Cluster) {
	cfg.Backup.Continuous = api.Continuous{Enabled: true, Interval: api.Duration(time.Second)}
}

// archived waits until the store can restore that revision.
func (c *cluster) archived(revision int64) {
	c.t.Helper()
	c.until(fmt.Sprint("revision ", revision, " is archived"), func(s api.Status) bool {
		return s.Is(api.ConditionBackedUp) && s.Archive != nil && s.Archive.Revision >= revision && s.WaitingFor == ""
	})
}

// dataAt describes the test's keys with all that etcd keeps of them. Revision 0 is the present.
func (c *cluster) dataAt(client *clientv3.Client, revision int64) (data []string) {
	c.t.Helper()
	c.eventually(func() error {
		reply, err := client.Get(c.ctx, "/data/", clientv3.WithPrefix(), clientv3.WithRev(revision))
		if err != nil {
			return err
		}
		for _, kv := range reply.Kvs {
			data = append(data, fmt.Sprintf("%s=%s created %d modified %d version %d lease %x", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease))
		}
		return nil
	})
	return data
}

// makeHistory writes with every kind of call. A write that fails may or may not count, and the live cluster decides.
func (c *cluster) makeHistory(client *clientv3.Client, r *rand.Rand, writes int) {
	key := func() string { return fmt.Sprint("/data/", r.IntN(4), "/", r.IntN(8)) }
	var lease clientv3.LeaseID
	for range writes {
		ctx, cancel := context.WithTimeout(c.ctx, 10*time.Second)
		switch value := fmt.Sprint(r.Uint32()); r.IntN(20) {
		case 0:
			if granted, err := client.Grant(ctx, 7200); err == nil {
				lease = granted.ID
			}
		case 1:
			_, _ = client.Revoke(ctx, lease)
			lease = 0
		case 2:
			_, _ = client.Delete(ctx, fmt.Sprint("/data/", r.IntN(4)), clientv3.WithPrefix())
		case 3, 4:
			_, _ = client.Delete(ctx, key())
		case 5, 6, 7:
			_, _ = client.Txn(ctx).Then(clientv3.OpPut(key()+"a", value), clientv3.OpDelete(key()), clientv3.OpPut(key()+"b", value)).Commit()
		default:
			_, _ = client.Put(ctx, key(), value, clientv3.WithLease(lease*clientv3.LeaseID(r.IntN(2))))
		}
		cancel()
	}
}

func TestRestoresToRandomRevisions(t *testing.T) {
	recipient, identity := newAgeKey(t)
	c := installed(t, archiving, func(cfg *api.Cluster) { cfg.Backup.Compress, cfg.Backup.Recipients = true, []string{recipient} })
	r, client := rand.New(rand.NewPCG(1, 2)), c.etcd()
	c.archived(1)
	first := c.put("/data/first")
	for _, fault := range []func(){
		func() { c.must(c.leader().KillMember(c.ctx)) },
		func() { c.expect(c.apply(quota(api.GiB)), 0) },
		func() {
			// The frozen host wakes as a second archiver.
			h := c.leader()
			c.must(h.Freeze())
			c.makeHistory(c.etcd(c.Nodes()[(slices.IndexFunc(c.Nodes(), func(n *sandbox.Host) bool { return n.Name == h.Name })+1)%3]), r, 50)
			c.must(h.Heal())
		},
	} {
		c.makeHistory(client, r, 100)
		fault()
		c.makeHistory(client, r, 100)
		c.healthy()
	}
	kept, err := client.Grant(c.ctx, 5000)
	c.must(err)
	leased, err := client.Put(c.ctx, "/data/leased", "", clientv3.WithLease(kept.ID))
	c.must(err)
	last := leased.Header.Revision
	c.archived(last)
	revisions, live := make([]int64, *pointRestores), map[int64][]string{}
	for i := range revisions {
		revisions[i] = first + r.Int64N(last-first)
	}
	for _, revision := range append(revisions, last) {
		live[revision] = c.dataAt(client, revision)
	}

	c.expect(c.Etcdpivot(c.ctx, "restore", "--at", "latest", "--yes"), 2, "--identity")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--identity", identity, "--revision", fmt.Sprint(first), "--dry-run"), 0, fmt.Sprint("at revision ", first, ","), "the live cluster's hash")
	for _, revision := range append(revisions, last) {
		c.run("restore", "--identity", identity, "--revision", fmt.Sprint(revision), "--yes")
		equal(t, fmt.Sprint("the data of revision ", revision), c.dataAt(client, 0), live[revision])
	}
	lease, err := client.TimeToLive(c.ctx, kept.ID, clientv3.WithAttachedKeys())
	c.must(err)
	equal(t, "the lease's TTL and keys", [2]int64{lease.GrantedTTL, int64(len(lease.Keys))}, [2]int64{5000, 1})

	t.Log("The restored cluster counts on from its keys' versions, and is archived in turn.")
	again := c.put("/data/leased")
	want := c.dataAt(client, 0)
	if !containsAll(want[len(want)-1], fmt.Sprint("created ", last, " "), "version 2") {
		t.Errorf("after another put it has %s", want[len(want)-1])
	}
	c.archived(again)
	c.run("restore", "--identity", identity, "--at", "latest", "--yes")
	equal(t, "the latest data", c.dataAt(client, 0), want)
}

// segmentOf returns the file that holds a revision.
func (c *cluster) segmentOf(revision int64) string {
	c.t.Helper()
	files, _ := filepath.Glob(filepath.Join(c.Config().Backup.Store, "*.archive", "*.log"))
	for _, file := range files {
		var first, last int64
		if _, err := fmt.Sscanf(filepath.Base(file)[17:], "%19d_%19d", &first, &last); err == nil && first <= revision && revision <= last {
			return file
		}
	}
	c.t.Fatalf("no segment of %q has revision %d", files, revision)
	return ""
}

func TestArchiveRefusesWhatItCannotReachAndClosesItsGaps(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, archiving)})
	c.archived(1)
	var revisions []int64
	var times []string
	for i := range 3 {
		revisions = append(revisions, c.put(fmt.Sprint("/data/", i)))
		c.archived(revisions[i])
		times = append(times, time.Now().Format(time.RFC3339Nano))
	}
	equal(t, "the keys at a time", c.run("snapshot", "keys", "--prefix", "/data/", "--at", times[1]), "/data/0\n/data/1\n")
	c.expect(c.Etcdpivot(c.ctx, "snapshot", "list"), 0, "Restorable: ", fmt.Sprint(" to ", revisions[2], "\n"))
	refused := func(flag, point string, words ...string) {
		t.Helper()
		c.expect(c.Etcdpivot(c.ctx, "restore", "--yes", flag, point), 3, append(words, "nothing was changed", "the nearest point that works is --revision ")...)
	}
	refused("--at", "-1h", "outside the archive")
	refused("--revision", "999999", fmt.Sprint("--revision ", revisions[2]))

	middle := c.segmentOf(revisions[1])
	content, err := os.ReadFile(middle)
	c.must(err)
	content[len(content)/2]++
	c.must(os.WriteFile(middle, content, 0o600))
	refused("--at", "latest", "SHA-256", fmt.Sprint("--revision ", revisions[0]))
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Backup.Drill.Schedule = "@every 1s" }), 0)
	c.says("DrillFailed", "SHA-256")

	t.Log("The archiver finds a missing piece when it next lists the store, as it does at its start.")
	c.stop(c.Nodes()[0])
	c.must(os.Remove(middle))
	c.expect(c.Etcdpivot(c.ctx, "snapshot", "keys", "--at", "latest"), 3, fmt.Sprint("lacks revision ", revisions[0]+1))
	c.must(c.Nodes()[0].Start())
	c.says("a drill on cp-1 has restored revision")
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Backup.Drill.Schedule = "" }), 0)

	t.Log("While the store is down, the history that the archive needs is compacted.")
	archive := filepath.Dir(middle)
	c.must(errors.Join(os.Rename(archive, archive+".away"), os.WriteFile(archive, nil, 0o600)))
	client := c.etcd()
	for range 8 {
		_, err := client.Put(c.ctx, "/large", string(noise(api.MiB)))
		c.must(err)
	}
	c.says("ArchiveFailing", "would be lost now", "not a directory")
	for range 6 {
		_, err := client.Put(c.ctx, "/large", string(noise(api.MiB)))
		c.must(err)
	}
	_, err = client.Compact(c.ctx, c.put("/data/3"))
	c.must(errors.Join(err, os.Remove(archive), os.Rename(archive+".away", archive)))
	c.logSays("cp-1", "The archive has a gap")
	c.archived(c.put("/data/4"))
	equal(t, "the latest keys", len(strings.Fields(c.run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"))), 5)
}

func TestArchiveNeedsASharedStore(t *testing.T) {
	c := installedApart(t)
	c.expect(c.apply(archiving), 3, "a store that all nodes share")
}
