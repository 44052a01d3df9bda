package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
	"github.com/etcdpivot/etcdpivot/test/internal/snapshots"
)

// stockRelease holds the paths of one minor version's programs.
type stockRelease struct{ minor, etcd, etcdutl string }

// stockReleases returns 3.5, 3.6 and 3.7. Call it before starting a sandbox, whose patience a first build would use up.
func stockReleases(t *testing.T) []stockRelease {
	t.Helper()
	built := func(path string, err error) string {
		if err != nil {
			t.Fatal(err)
		}
		return path
	}
	return []stockRelease{
		{"3.5", built(programs.StockOf("3.5.21", "etcd")), built(programs.StockOf("3.5.21", "etcdutl"))},
		{"3.6", built(programs.StockOf("3.6.17", "etcd")), built(programs.StockOf("3.6.17", "etcdutl"))},
		{"3.7", built(programs.Stock("etcd")), built(programs.Stock("etcdutl"))},
	}
}

// converted returns the snapshot as converted for that release.
func (c *cluster) converted(snapshot string, r stockRelease) string {
	c.t.Helper()
	out := filepath.Join(c.t.TempDir(), "converted.db")
	c.run("snapshot", "convert", "--from", snapshot, "--etcd-version", r.minor, "--out", out)
	return out
}

// restoredBy restores a snapshot with the release's etcdutl, and returns the data directory.
func (c *cluster) restoredBy(r stockRelease, snapshot string) string {
	c.t.Helper()
	const peer = "http://127.0.0.1:12380"
	dir := filepath.Join(c.t.TempDir(), "data")
	c.must(c.Client().Run(c.ctx, sandbox.Command{Args: []string{
		r.etcdutl, "snapshot", "restore", snapshot, "--data-dir", dir, "--initial-cluster", "default=" + peer, "--initial-advertise-peer-urls", peer,
	}}).Err())
	return dir
}

const loneStockURL = "http://127.0.0.1:12379"

// alone is the command that runs a cluster of one on a host's loopback address.
func (r stockRelease) alone(dir string) sandbox.Command {
	return sandbox.Command{Name: "stock-" + r.minor, Args: []string{
		r.etcd, "--data-dir", dir, "--listen-client-urls", loneStockURL, "--advertise-client-urls", loneStockURL,
		"--listen-peer-urls", "http://127.0.0.1:12380", "--heartbeat-interval", "10", "--election-timeout", "100",
	}}
}

// whileServing runs that etcd until use returns.
func (c *cluster) whileServing(r stockRelease, dir string, use func(*clientv3.Client)) {
	c.t.Helper()
	p, err := c.Client().Spawn(r.alone(dir))
	c.must(err)
	dial := func(ctx context.Context, addr string) (net.Conn, error) { return c.Client().Dial(ctx, "tcp", addr) }
	// The default pause after a refused connection is longer than the start takes.
	eager := grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, MaxDelay: 20 * time.Millisecond}, MinConnectTimeout: *patience})
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{loneStockURL}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithContextDialer(dial), eager}})
	c.must(err)
	defer client.Close()
	use(client)
	c.must(p.Kill())
}

// keyspace is what a client can read at the latest revision.
type keyspace struct {
	Revision int64
	Keys     []string
	Leases   map[clientv3.LeaseID]string
}

func (c *cluster) keyspaceOf(client *clientv3.Client) keyspace {
	c.t.Helper()
	all, err := client.Get(c.ctx, "", clientv3.WithPrefix())
	c.must(err)
	k := keyspace{Revision: all.Header.Revision, Leases: map[clientv3.LeaseID]string{}}
	for _, kv := range all.Kvs {
		k.Keys = append(k.Keys, fmt.Sprintf("%s=%s %d %d %d %x", kv.Key, kv.Value, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease))
	}
	leases, err := client.Leases(c.ctx)
	c.must(err)
	for _, lease := range leases.Leases {
		granted, err := client.TimeToLive(c.ctx, lease.ID, clientv3.WithAttachedKeys())
		c.must(err)
		k.Leases[lease.ID] = fmt.Sprintf("%d %s", granted.GrantedTTL, granted.Keys)
	}
	return k
}

func TestStockEtcdServesAConvertedSnapshot(t *testing.T) {
	releases := stockReleases(t)
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, withoutSchedule)})
	c.healthy()
	ours := c.etcd()
	lease, err := ours.Grant(c.ctx, 3600)
	c.must(err)
	_, err = ours.Put(c.ctx, "/leased", "value", clientv3.WithLease(lease.ID))
	c.must(err)
	gone, kept := c.put("/changed"), c.put("/changed")
	_, err = ours.Compact(c.ctx, kept, clientv3.WithCompactPhysical())
	c.must(err)
	c.put("/changed")

	// convertsFaithfully returns the snapshot that it took.
	convertsFaithfully := func(history map[int64]error) (snapshot string) {
		// The cluster's own bookkeeping may write at any time.
		var want keyspace
		c.eventually(func() error {
			want, snapshot = c.keyspaceOf(c.etcd()), c.snapshotReport("save").Location
			if got := c.snapshotReport("verify", snapshot).Revision; got != want.Revision {
				return fmt.Errorf("the snapshot is at revision %d, not %d", got, want.Revision)
			}
			return nil
		})
		equal(t, "the lease", want.Leases[lease.ID], "3600 [/leased]")
		for _, r := range releases {
			c.whileServing(r, c.restoredBy(r, c.converted(snapshot, r)), func(stock *clientv3.Client) {
				equal(t, "the keyspace on "+r.minor, c.keyspaceOf(stock), want)
				for revision, want := range history {
					_, err := stock.Get(c.ctx, "/changed", clientv3.WithRev(revision))
					equal(t, fmt.Sprintf("reading revision %d on %s", revision, r.minor), err, want)
				}
				revoked, err := stock.Revoke(c.ctx, lease.ID)
				c.must(err)
				equal(t, "the revision once the lease's key is gone on "+r.minor, revoked.Header.Revision, want.Revision+1)
			})
		}
		return snapshot
	}
	snapshot := convertsFaithfully(map[int64]error{gone: rpctypes.ErrCompacted, kept: nil})

	// A restore leaves an empty record at the revision that it raises the cluster to.
	c.run("restore", "--from", snapshot, "--yes")
	c.healthy()
	convertsFaithfully(map[int64]error{kept: rpctypes.ErrCompacted})

	// Without the conversion, 3.6 does not start. etcd records its storage version some seconds after it is founded,
	// and a snapshot from before that is refused for its cluster version instead.
	if refused := c.Client().Run(c.ctx, releases[1].alone(c.restoredBy(releases[1], snapshot))); refused.ExitCode == 1 {
		c.expect(refused, 1, `version \"3.7.0\" is not supported`)
	} else {
		c.expect(refused, 2, "invalid downgrade", `"determined-cluster-version":"3.7"`)
	}

	// 3.5 would start on it, but could then not be upgraded.
	dir := c.restoredBy(releases[0], c.converted(snapshot, releases[0]))
	for _, r := range releases[:2] {
		c.whileServing(r, dir, func(stock *clientv3.Client) {
			_, err := stock.Put(c.ctx, "/afterwards", r.minor)
			c.must(err)
		})
	}
}

func TestStockEtcdServesAConvertedSnapshotOfAnOlderOne(t *testing.T) {
	releases := stockReleases(t)
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	for from, r := range map[string]stockRelease{"3.4.23": releases[1], "3.5.21": releases[2]} {
		open := c.fileWith(from+".db", snapshots.With(t, snapshots.Stock(t, from), "auth", "authEnabled", "\x00"))
		c.whileServing(r, c.restoredBy(r, c.converted(open, r)), func(stock *clientv3.Client) {
			got := c.keyspaceOf(stock)
			equal(t, "the revision and the number of keys from "+from, [2]int64{got.Revision, int64(len(got.Keys))}, [2]int64{6, 3})
		})
	}
}

func TestConvertIsRepeatedAfterAKill(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	dir := t.TempDir()
	args := []string{binary, "snapshot", "convert", "--from", snapshots.File("3.6.5"), "--etcd-version", "3.5", "--out", filepath.Join(dir, "out.db")}
	onlyFile := func() string {
		t.Helper()
		entries, err := os.ReadDir(dir)
		if c.must(err); len(entries) != 1 {
			t.Fatalf("the directory holds %v", entries)
		}
		return entries[0].Name()
	}
	c.expect(c.Client().Run(c.ctx, sandbox.Command{Args: args, Env: []string{"ETCDPIVOT_CRASH_ALWAYS=before-converted"}}), killed)
	equal(t, "the first letter of what the kill left", onlyFile()[:1], ".")
	c.expect(c.Client().Run(c.ctx, sandbox.Command{Args: args}), 0)
	equal(t, "the file", onlyFile(), "out.db")
}
