package backups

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

var pointRestores = flag.Int("point-restores", 3, "how many random revisions TestRestoresToRandomRevisions restores")

// dataAt describes the test's keys with all that etcd keeps of them. Revision 0 is the present.
func dataAt(c *e2e.Cluster, client *clientv3.Client, revision int64) (data []string) {
	c.T.Helper()
	c.Eventually(func() error {
		reply, err := client.Get(c.Ctx, "/data/", clientv3.WithPrefix(), clientv3.WithRev(revision))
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
func makeHistory(c *e2e.Cluster, client *clientv3.Client, r *rand.Rand, writes int) {
	key := func() string { return fmt.Sprint("/data/", r.IntN(4), "/", r.IntN(8)) }
	var lease clientv3.LeaseID
	for range writes {
		ctx, cancel := context.WithTimeout(c.Ctx, 10*time.Second)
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
	recipient, identity := e2e.NewAgeKey(t)
	c := e2e.Installed(t, e2e.Archiving, func(cfg *api.Cluster) { cfg.Backup.Compress, cfg.Backup.Recipients = true, []string{recipient} })
	r, client := rand.New(rand.NewPCG(1, 2)), c.EtcdOf()
	c.Archived(1)
	first := c.Put("/data/first")
	for _, fault := range []func(){
		func() { c.Must(c.Leader().KillMember(c.Ctx)) },
		func() { c.Expect(c.Apply(e2e.Quota(api.GiB)), 0) },
		func() {
			// The frozen host wakes as a second archiver.
			h := c.Leader()
			c.Must(h.Freeze())
			makeHistory(c, c.EtcdOf(c.Nodes()[(slices.IndexFunc(c.Nodes(), func(n *sandbox.Host) bool { return n.Name == h.Name })+1)%3]), r, 50)
			c.Must(h.Heal())
		},
	} {
		makeHistory(c, client, r, 100)
		fault()
		makeHistory(c, client, r, 100)
		c.Healthy()
	}
	kept, err := client.Grant(c.Ctx, 5000)
	c.Must(err)
	leased, err := client.Put(c.Ctx, "/data/leased", "", clientv3.WithLease(kept.ID))
	c.Must(err)
	last := leased.Header.Revision
	c.Archived(last)
	revisions, live := make([]int64, *pointRestores), map[int64][]string{}
	for i := range revisions {
		revisions[i] = first + r.Int64N(last-first)
	}
	for _, revision := range append(revisions, last) {
		live[revision] = dataAt(c, client, revision)
	}

	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--at", "latest", "--yes"), 2, "--identity")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--identity", identity, "--revision", fmt.Sprint(first), "--dry-run"), 0, fmt.Sprint("at revision ", first, ","), "the live cluster's hash")
	for _, revision := range append(revisions, last) {
		c.Run("restore", "--identity", identity, "--revision", fmt.Sprint(revision), "--yes")
		e2e.Equal(t, fmt.Sprint("the data of revision ", revision), dataAt(c, client, 0), live[revision])
	}
	lease, err := client.TimeToLive(c.Ctx, kept.ID, clientv3.WithAttachedKeys())
	c.Must(err)
	e2e.Equal(t, "the lease's TTL and keys", [2]int64{lease.GrantedTTL, int64(len(lease.Keys))}, [2]int64{5000, 1})

	t.Log("The restored cluster counts on from its keys' versions, and is archived in turn.")
	again := c.Put("/data/leased")
	want := dataAt(c, client, 0)
	if !e2e.ContainsAll(want[len(want)-1], fmt.Sprint("created ", last, " "), "version 2") {
		t.Errorf("after another put it has %s", want[len(want)-1])
	}
	c.Archived(again)
	c.Run("restore", "--identity", identity, "--at", "latest", "--yes")
	e2e.Equal(t, "the latest data", dataAt(c, client, 0), want)
}

func TestArchiveRefusesWhatItCannotReachAndClosesItsGaps(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving)})
	c.Archived(1)
	var revisions []int64
	var times []string
	for i := range 3 {
		revisions = append(revisions, c.Put(fmt.Sprint("/data/", i)))
		c.Archived(revisions[i])
		times = append(times, time.Now().Format(time.RFC3339Nano))
	}
	e2e.Equal(t, "the keys at a time", c.Run("snapshot", "keys", "--prefix", "/data/", "--at", times[1]), "/data/0\n/data/1\n")
	c.Expect(c.Etcdpivot(c.Ctx, "snapshot", "list"), 0, "Restorable: ", fmt.Sprint(" to ", revisions[2], "\n"))
	refused := func(flag, point string, words ...string) {
		t.Helper()
		c.Expect(c.Etcdpivot(c.Ctx, "restore", "--yes", flag, point), 3, append(words, "nothing was changed", "the nearest point that works is --revision ")...)
	}
	refused("--at", "-1h", "outside the archive")
	refused("--revision", "999999", fmt.Sprint("--revision ", revisions[2]))

	middle := c.SegmentOf(revisions[1])
	content, err := os.ReadFile(middle)
	c.Must(err)
	content[len(content)/2]++
	c.Must(os.WriteFile(middle, content, 0o600))
	refused("--at", "latest", "SHA-256", fmt.Sprint("--revision ", revisions[0]))
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Backup.Drill.Schedule = "@every 1s" }), 0)
	c.Says("DrillFailed", "SHA-256")

	t.Log("The archiver finds a missing piece when it next lists the store, as it does at its start.")
	c.Stop(c.Nodes()[0])
	c.Must(os.Remove(middle))
	c.Expect(c.Etcdpivot(c.Ctx, "snapshot", "keys", "--at", "latest"), 3, fmt.Sprint("lacks revision ", revisions[0]+1))
	c.Must(c.Nodes()[0].Start())
	c.Says("a drill on cp-1 has restored revision")
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Backup.Drill.Schedule = "" }), 0)

	t.Log("While the store is down, the history that the archive needs is compacted.")
	archive := filepath.Dir(middle)
	c.Must(errors.Join(os.Rename(archive, archive+".away"), os.WriteFile(archive, nil, 0o600)))
	client := c.EtcdOf()
	for range 8 {
		_, err := client.Put(c.Ctx, "/large", string(e2e.Noise(api.MiB)))
		c.Must(err)
	}
	c.Says("ArchiveFailing", "would be lost now", "not a directory")
	for range 6 {
		_, err := client.Put(c.Ctx, "/large", string(e2e.Noise(api.MiB)))
		c.Must(err)
	}
	_, err = client.Compact(c.Ctx, c.Put("/data/3"))
	c.Must(errors.Join(err, os.Remove(archive), os.Rename(archive+".away", archive)))
	c.LogSays("cp-1", "The archive has a gap")
	c.Archived(c.Put("/data/4"))
	e2e.Equal(t, "the latest keys", len(strings.Fields(c.Run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"))), 5)
}

func TestArchiveNeedsASharedStore(t *testing.T) {
	c := e2e.InstalledApart(t)
	c.Expect(c.Apply(e2e.Archiving), 3, "a store that all nodes share")
}
