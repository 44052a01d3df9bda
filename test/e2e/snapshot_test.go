package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// snapshotReport is what the snapshot commands print with -o json.
type snapshotReport struct {
	Location              string
	Member                netip.Addr
	Compressed, Encrypted bool
	Pruned                []string
	Revision              int64
	Keys                  int
}

func printed[T any](c *cluster, result sandbox.Result) (value T) {
	c.t.Helper()
	c.must(result.Err())
	c.must(json.Unmarshal([]byte(result.Stdout), &value))
	return value
}

func (c *cluster) snapshotReport(args ...string) snapshotReport {
	c.t.Helper()
	return printed[snapshotReport](c, c.Etcdpivot(c.ctx, append([]string{"snapshot", "-o", "json"}, args...)...))
}

func snapshotLocations(c *cluster, listing sandbox.Result) (locations []string) {
	c.t.Helper()
	for _, s := range printed[[]snapshotReport](c, listing) {
		locations = append(locations, s.Location)
	}
	return locations
}

func withoutSchedule(cfg *api.Cluster) { cfg.Backup.Enabled = new(false) }

func newAgeKey(t *testing.T) (recipient, identityFile string) {
	t.Helper()
	identityFile = filepath.Join(t.TempDir(), "key.txt")
	key, err := age.GenerateX25519Identity()
	if err == nil {
		err = os.WriteFile(identityFile, []byte(key.String()), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return key.Recipient().String(), identityFile
}

func TestSnapshotUnderLoadIsUnnoticedAndFromAFollower(t *testing.T) {
	c := start(t, sandbox.Options{Configure: with(foundOnNode, withoutSchedule)})
	c.healthy()
	c.unnoticed(func() {
		leader := c.leader()
		for _, h := range append(c.Nodes(), c.Client()) {
			saved := printed[snapshotReport](c, c.on(h.Name, "snapshot", "save", "-o", "json"))
			if !saved.Member.IsValid() || saved.Member == leader.Address() {
				t.Errorf("%s took its snapshot from %s, and %s leads", h.Name, saved.Member, leader.Address())
			}
		}
	})
	const streams = `grpc_server_started_total{grpc_method="Snapshot"`
	equal(t, "snapshots that the leader streamed", c.metric(c.leader(), streams), 0)
}

func TestSnapshotsPassBetweenUsAndStockTools(t *testing.T) {
	etcdutl, err := programs.Stock("etcdutl")
	if err != nil {
		t.Fatal(err)
	}
	// With one node there is no follower.
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, withoutSchedule)})
	c.healthy()
	c.seed()
	stock := func(args ...string) sandbox.Result {
		return c.Client().Run(c.ctx, sandbox.Command{Args: args, Env: c.Client().Env()})
	}
	ours, theirs := c.snapshotReport("save").Location, c.Path("theirs.db")
	c.must(stock(etcdutl, "snapshot", "restore", ours, "--data-dir", c.Path("restored")).Err())
	c.must(stock(etcdctl, "snapshot", "save", theirs).Err())
	for file, database := range map[string]string{ours: c.Path("restored", "member", "snap", "db"), theirs: theirs} {
		want := printed[struct{ Revision, TotalKey int }](c, stock(etcdutl, "snapshot", "status", database, "-w", "json"))
		if got := c.snapshotReport("verify", file); got.Keys < seeded || got.Keys != want.TotalKey || got.Revision != int64(want.Revision) {
			t.Errorf("%s: we find %+v, and etcdutl %+v", file, got, want)
		}
	}
	c.must(os.Truncate(theirs, 8192))
	c.expect(c.Etcdpivot(c.ctx, "snapshot", "verify", theirs), 1, "cut short")
}

func TestSnapshotCommandsFollowTheConfigAndOutliveTheCluster(t *testing.T) {
	recipient, identity := newAgeKey(t)
	c := installed(t, withoutSchedule, func(cfg *api.Cluster) {
		cfg.Backup.Keep, cfg.Backup.Compress, cfg.Backup.Recipients = 1, true, []string{recipient}
	})
	c.seed()
	snapshot := func(args ...string) sandbox.Result {
		return c.Etcdpivot(c.ctx, append([]string{"snapshot"}, args...)...)
	}
	c.expect(snapshot("verify"), 1, "holds no snapshot of sandbox")
	first, second := c.snapshotReport("save"), c.snapshotReport("save", "--compress=false")
	equal(t, "compressed, encrypted", []bool{first.Compressed, first.Encrypted, second.Compressed, second.Encrypted}, []bool{true, true, false, true})

	store := c.Config().Backup.Store
	c.expect(snapshot("save", "--keep=1", "--store", filepath.Join(first.Location, "below a file")), 1, "none was pruned", "can write to")
	c.expect(snapshot("save", "--keep=0"), 2, "leave it out")
	c.expect(snapshot("save", "--store="), 2, "no store is named")
	equal(t, "the store", snapshotLocations(c, snapshot("list", "-o", "json")), []string{first.Location, second.Location})
	third := c.snapshotReport("save", "--keep=2")
	equal(t, "pruned", third.Pruned, []string{first.Location})

	for _, h := range c.Nodes() {
		c.must(h.Kill())
	}
	other := strings.Replace(third.Location, "sandbox_", "other_", 1)
	c.must(os.Link(third.Location, other))
	c.expect(snapshot("verify"), 2, "is encrypted", "--identity")
	c.expect(snapshot("verify", "--identity", identity), 0, third.Location+" is intact")

	withoutBundle := func(args ...string) sandbox.Result {
		return c.Client().Run(c.ctx, sandbox.Command{Args: append([]string{binary, "snapshot", "--store", store}, args...), Env: []string{"ETCDPIVOT_ASSETS=" + c.Path("lost")}})
	}
	c.expect(withoutBundle("list"), 0, second.Location, third.Location, other)
	c.expect(withoutBundle("verify"), 2, "choose with --cluster")
	c.expect(withoutBundle("verify", "--cluster=other", "--identity", identity), 0, fmt.Sprintf("%s is intact", other))
}
