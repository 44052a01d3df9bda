package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

func TestSnapshotUnderLoadIsUnnoticedAndFromAFollower(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	c.Healthy()
	c.Unnoticed(func() {
		leader := c.Leader()
		for _, h := range append(c.Nodes(), c.Client()) {
			saved := e2e.Printed[e2e.SnapshotReport](c, c.On(h.Name, "snapshot", "save", "-o", "json"))
			if !saved.Member.IsValid() || saved.Member == leader.Address() {
				t.Errorf("%s took its snapshot from %s, and %s leads", h.Name, saved.Member, leader.Address())
			}
		}
	})
	const streams = `grpc_server_started_total{grpc_method="Snapshot"`
	e2e.Equal(t, "snapshots that the leader streamed", c.Metric(c.Leader(), streams), 0)
}

func TestSnapshotsPassBetweenUsAndStockTools(t *testing.T) {
	etcdutl, err := programs.Stock("etcdutl")
	if err != nil {
		t.Fatal(err)
	}
	// With one node there is no follower.
	db := e2e.Database(t, livedin.Small)
	c := e2e.Start(t, db.Options(sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)}))
	c.Must(db.Start(c.Ctx, c.Sandbox))
	c.Healthy()
	stock := func(args ...string) sandbox.Result {
		return c.Client().Run(c.Ctx, sandbox.Command{Args: args, Env: c.Client().Env()})
	}
	ours, theirs := c.SnapshotReport("save").Location, c.Path("theirs.db")
	c.Must(stock(etcdutl, "snapshot", "restore", ours, "--data-dir", c.Path("restored")).Err())
	c.Must(stock(e2e.Etcdctl, "snapshot", "save", theirs).Err())
	for file, database := range map[string]string{ours: c.Path("restored", "member", "snap", "db"), theirs: theirs} {
		want := e2e.Printed[struct{ Revision, TotalKey int }](c, stock(etcdutl, "snapshot", "status", database, "-w", "json"))
		if got := c.SnapshotReport("verify", file); got.Keys < db.Keys || got.Keys != want.TotalKey || got.Revision != int64(want.Revision) {
			t.Errorf("%s: we find %+v, and etcdutl %+v", file, got, want)
		}
	}
	_, err = c.EtcdOf().Delete(c.Ctx, livedin.Secrets, clientv3.WithPrefix())
	c.Must(err)
	if db.Verify(c.Ctx, c.EtcdOf()) == nil {
		t.Fatal("the loss of all Secrets went unseen")
	}
	c.Run("restore", "--from", theirs, "--yes")
	c.HoldsDatabase(db, c.Nodes()...)
	c.Must(os.Truncate(theirs, 8192))
	c.Expect(c.Etcdpivot(c.Ctx, "snapshot", "verify", theirs), 1, "cut short")
}

func TestSnapshotCommandsFollowTheConfigAndOutliveTheCluster(t *testing.T) {
	recipient, identity := e2e.NewAgeKey(t)
	c := e2e.Installed(t, e2e.WithoutSchedule, func(cfg *api.Cluster) {
		cfg.Backup.Keep, cfg.Backup.Compress, cfg.Backup.Recipients = 1, true, []string{recipient}
	})
	c.Seed()
	snapshot := func(args ...string) sandbox.Result {
		return c.Etcdpivot(c.Ctx, append([]string{"snapshot"}, args...)...)
	}
	c.Expect(snapshot("verify"), 1, "holds no snapshot of sandbox")
	first, second := c.SnapshotReport("save"), c.SnapshotReport("save", "--compress=false")
	e2e.Equal(t, "compressed, encrypted", []bool{first.Compressed, first.Encrypted, second.Compressed, second.Encrypted}, []bool{true, true, false, true})

	store := c.Config().Backup.Store
	c.Expect(snapshot("save", "--keep=1", "--store", filepath.Join(first.Location, "below a file")), 1, "none was pruned", "can write to")
	c.Expect(snapshot("save", "--keep=0"), 2, "leave it out")
	c.Expect(snapshot("save", "--store="), 2, "no store is named")
	e2e.Equal(t, "the store", e2e.SnapshotLocations(c, snapshot("list", "-o", "json")), []string{first.Location, second.Location})
	third := c.SnapshotReport("save", "--keep=2")
	e2e.Equal(t, "pruned", third.Pruned, []string{first.Location})

	for _, h := range c.Nodes() {
		c.Must(h.Kill())
	}
	other := strings.Replace(third.Location, "sandbox_", "other_", 1)
	c.Must(os.Link(third.Location, other))
	c.Expect(snapshot("verify"), 2, "is encrypted", "--identity")
	c.Expect(snapshot("verify", "--identity", identity), 0, third.Location+" is intact")

	withoutBundle := func(args ...string) sandbox.Result {
		return c.Client().Run(c.Ctx, sandbox.Command{Args: append([]string{e2e.Binary, "snapshot", "--store", store}, args...), Env: []string{"ETCDPIVOT_ASSETS=" + c.Path("lost")}})
	}
	c.Expect(withoutBundle("list"), 0, second.Location, third.Location, other)
	c.Expect(withoutBundle("verify"), 2, "choose with --cluster")
	c.Expect(withoutBundle("verify", "--cluster=other", "--identity", identity), 0, fmt.Sprintf("%s is intact", other))
}
