package mishaps

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/snapshots"
)

func TestRestoreOfStockSnapshotsWithAuthentication(t *testing.T) {
	c := e2e.Installed(t, e2e.WithoutSchedule)
	serves := func() {
		t.Helper()
		c.Healthy()
		c.Put("/afterwards")
		for _, h := range c.Nodes() {
			e2e.Equal(t, "the snapshot's key on "+h.Name, c.Has(h, "/stock/1"), true)
		}
	}
	oldest := c.FileWith("other_20200101T000000.000000Z.v1.db", snapshots.Stock(t, "3.4.23"))
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", oldest, "--yes"), 3, "other by its file's name", "--cluster other")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", oldest, "--cluster", "other", "--yes", "--timeout", "1m"), 0, "authentication")
	serves()

	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", snapshots.File("3.5.21"), "--yes", "--timeout", "1m"), 0, "authentication")
	e2e.Equal(t, "a key from before the restore", c.Has(c.Nodes()[0], "/afterwards"), false)
	serves()

	downgrading := snapshots.With(t, snapshots.Stock(t, "3.6.5"), "cluster", "downgrade", `{"target-version":"3.5.0","enabled":true}`)
	unhashed := c.FileWith("db", downgrading[:len(downgrading)-32])
	piped := func(flags string) sandbox.Result {
		script := `gzip <"$1" | "$0" restore --from - --skip-hash-check ` + flags
		return c.Client().Run(c.Ctx, sandbox.Command{Args: []string{"sh", "-c", script, e2e.Binary, unhashed}, Env: c.Client().Env()})
	}
	c.Expect(piped(""), 2, "--yes")
	c.Expect(piped("--dry-run"), 0, "authentication", "downgrade", "dry run")
	c.Expect(piped("--yes"), 0, "serves again")
	serves()
}

func TestRestoreRefusesANewerEtcdAndRaisesATightQuota(t *testing.T) {
	const quota = 16 * api.MiB
	tight := func(cfg *api.Cluster) { cfg.Storage.Quota = quota }
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule)})
	before := c.Healthy()
	small, err := os.ReadFile(c.Snapshot())
	c.Must(err)
	newer := c.FileWith("newer.db", snapshots.With(t, snapshots.With(t, small, "meta", "storageVersion", "3.99.0"), "cluster", "clusterVersion", "3.99.0"))
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", newer, "--yes", "--timeout", "20s"), 2, "nothing was changed", "etcd 3.99")
	e2e.Equal(t, "cluster", c.Healthy().ClusterID, before.ClusterID)

	client := c.EtcdOf()
	for i := range quota/api.MiB + 1 {
		_, err := client.Put(c.Ctx, fmt.Sprint("/large/", int(i)), strings.Repeat("x", int(api.MiB)))
		c.Must(err)
	}
	large := c.Snapshot()
	other := e2e.StartAnother(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.WithoutSchedule, tight)})
	h := other.Host("cp-1")
	other.Expect(other.On(h.Name, "restore", "--from", large, "--data-dir", h.DataDir()), 3, "storage.quota", "render")
	other.Must(other.Resume(other.Ctx))
	other.Healthy()
	other.Expect(other.Etcdpivot(other.Ctx, "restore", "--from", large, "--cluster", before.ClusterID.String(), "--yes"), 0, "storage.quota is raised")
	other.Put("/afterwards")
	e2e.Equal(t, "alarms", other.Healthy().Alarms, nil)
}
