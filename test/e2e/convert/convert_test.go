//go:build heavy

package convert

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
	"github.com/etcdpivot/etcdpivot/test/internal/snapshots"
)

// stockReleases returns 3.5, 3.6 and 3.7. Call it before starting a sandbox, whose patience a first build would use up.
func stockReleases(t *testing.T) []e2e.StockRelease {
	t.Helper()
	built := func(path string, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		return path
	}
	return []e2e.StockRelease{
		{Minor: "3.5", Etcd: built(programs.StockOf("3.5.21", "etcd")), Etcdutl: built(programs.StockOf("3.5.21", "etcdutl"))},
		{Minor: "3.6", Etcd: built(programs.StockOf("3.6.17", "etcd")), Etcdutl: built(programs.StockOf("3.6.17", "etcdutl"))},
		{Minor: "3.7", Etcd: built(programs.Stock("etcd")), Etcdutl: built(programs.Stock("etcdutl"))},
	}
}

// converted returns the snapshot as converted for that release.
func converted(c *e2e.Cluster, snapshot string, r e2e.StockRelease) string {
	c.T.Helper()
	out := filepath.Join(c.T.TempDir(), "converted.db")
	c.Run("snapshot", "convert", "--from", snapshot, "--etcd-version", r.Minor, "--out", out)
	return out
}

// restoredBy restores a snapshot with the release's etcdutl, and returns the data directory.
func restoredBy(c *e2e.Cluster, r e2e.StockRelease, snapshot string) string {
	c.T.Helper()
	const peer = "http://127.0.0.1:12380"
	dir := filepath.Join(c.T.TempDir(), "data")
	c.Must(c.Client().Run(c.Ctx, sandbox.Command{Args: []string{
		r.Etcdutl, "snapshot", "restore", snapshot, "--data-dir", dir, "--initial-cluster", "default=" + peer, "--initial-advertise-peer-urls", peer,
	}}).Err())
	return dir
}

// keyspace is what a client can read at the latest revision.
type keyspace struct {
	Revision int64
	Keys     []string
	Leases   map[clientv3.LeaseID]string
}

func keyspaceOf(c *e2e.Cluster, client *clientv3.Client) keyspace {
	c.T.Helper()
	all, err := client.Get(c.Ctx, "", clientv3.WithPrefix())
	c.Must(err)
	k := keyspace{Revision: all.Header.Revision, Leases: map[clientv3.LeaseID]string{}}
	for _, kv := range all.Kvs {
		k.Keys = append(k.Keys, fmt.Sprintf("%s=%s %d %d %d %x", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease))
	}
	leases, err := client.Leases(c.Ctx)
	c.Must(err)
	for _, lease := range leases.Leases {
		granted, err := client.TimeToLive(c.Ctx, lease.ID, clientv3.WithAttachedKeys())
		c.Must(err)
		k.Leases[lease.ID] = fmt.Sprintf("%d %s", granted.GrantedTTL, granted.Keys)
	}
	return k
}

func TestStockEtcdServesAConvertedSnapshot(t *testing.T) {
	releases := stockReleases(t)
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	c.Healthy()
	ours := c.EtcdOf()
	lease, err := ours.Grant(c.Ctx, 3600)
	c.Must(err)
	_, err = ours.Put(c.Ctx, "/leased", "value", clientv3.WithLease(lease.ID))
	c.Must(err)
	gone, kept := c.Put("/changed"), c.Put("/changed")
	_, err = ours.Compact(c.Ctx, kept, clientv3.WithCompactPhysical())
	c.Must(err)
	c.Put("/changed")

	// convertsFaithfully returns the snapshot that it took.
	convertsFaithfully := func(history map[int64]error) (snapshot string) {
		// The cluster's own bookkeeping may write at any time.
		var want keyspace
		c.Eventually(func() error {
			want, snapshot = keyspaceOf(c, c.EtcdOf()), c.SnapshotReport("save").Location
			if got := c.SnapshotReport("verify", snapshot).Revision; got != want.Revision {
				return fmt.Errorf("the snapshot is at revision %d, not %d", got, want.Revision)
			}
			return nil
		})
		e2e.Equal(t, "the lease", want.Leases[lease.ID], "3600 [/leased]")
		for _, r := range releases {
			c.WhileServing(r, restoredBy(c, r, converted(c, snapshot, r)), func(stock *clientv3.Client) {
				e2e.Equal(t, "the keyspace on "+r.Minor, keyspaceOf(c, stock), want)
				for revision, want := range history {
					_, err := stock.Get(c.Ctx, "/changed", clientv3.WithRev(revision))
					e2e.Equal(t, fmt.Sprintf("reading revision %d on %s", revision, r.Minor), err, want)
				}
				revoked, err := stock.Revoke(c.Ctx, lease.ID)
				c.Must(err)
				e2e.Equal(t, "the revision once the lease's key is gone on "+r.Minor, revoked.Header.Revision, want.Revision+1)
			})
		}
		return snapshot
	}
	snapshot := convertsFaithfully(map[int64]error{gone: rpctypes.ErrCompacted, kept: nil})

	// A restore leaves an empty record at the revision that it raises the cluster to.
	c.Run("restore", "--from", snapshot, "--yes")
	c.Healthy()
	convertsFaithfully(map[int64]error{kept: rpctypes.ErrCompacted})

	// Without the conversion, 3.6 does not start. etcd records its storage version some seconds after it is founded,
	// and a snapshot from before that is refused for its cluster version instead.
	if refused := c.Client().Run(c.Ctx, releases[1].Alone(restoredBy(c, releases[1], snapshot))); refused.ExitCode == 1 {
		c.Expect(refused, 1, `version \"3.7.0\" is not supported`)
	} else {
		c.Expect(refused, 2, "invalid downgrade", `"determined-cluster-version":"3.7"`)
	}

	// 3.5 would start on it, but could then not be upgraded.
	dir := restoredBy(c, releases[0], converted(c, snapshot, releases[0]))
	for _, r := range releases[:2] {
		c.WhileServing(r, dir, func(stock *clientv3.Client) {
			_, err := stock.Put(c.Ctx, "/afterwards", r.Minor)
			c.Must(err)
		})
	}
}

func TestStockEtcdServesAConvertedSnapshotOfAnOlderOne(t *testing.T) {
	releases := stockReleases(t)
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	for from, r := range map[string]e2e.StockRelease{"3.4.23": releases[1], "3.5.21": releases[2]} {
		open := c.FileWith(from+".db", snapshots.With(t, snapshots.Stock(t, from), "auth", "authEnabled", "\x00"))
		c.WhileServing(r, restoredBy(c, r, converted(c, open, r)), func(stock *clientv3.Client) {
			got := keyspaceOf(c, stock)
			e2e.Equal(t, "the revision and the number of keys from "+from, [2]int64{got.Revision, int64(len(got.Keys))}, [2]int64{6, 3})
		})
	}
}

func TestConvertIsRepeatedAfterAKill(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	dir := t.TempDir()
	args := []string{e2e.Binary, "snapshot", "convert", "--from", snapshots.File("3.6.5"), "--etcd-version", "3.5", "--out", filepath.Join(dir, "out.db")}
	onlyFile := func() string {
		t.Helper()
		entries, err := os.ReadDir(dir)
		if c.Must(err); len(entries) != 1 {
			t.Fatalf("the directory holds %v", entries)
		}
		return entries[0].Name()
	}
	c.Expect(c.Client().Run(c.Ctx, sandbox.Command{Args: args, Env: []string{"ETCDPIVOT_CRASH_ALWAYS=before-converted"}}), e2e.Killed)
	e2e.Equal(t, "the first letter of what the kill left", onlyFile()[:1], ".")
	c.Expect(c.Client().Run(c.Ctx, sandbox.Command{Args: args}), 0)
	e2e.Equal(t, "the file", onlyFile(), "out.db")
}
