package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/snapshots"
)

func (c *cluster) fileWith(name string, content []byte) string {
	c.t.Helper()
	c.must(os.WriteFile(c.Path(name), content, 0o600))
	return c.Path(name)
}

func TestRestoreOfStockSnapshotsWithAuthentication(t *testing.T) {
	c := installed(t, withoutSchedule)
	serves := func() {
		t.Helper()
		c.healthy()
		c.put("/afterwards")
		for _, h := range c.Nodes() {
			equal(t, "the snapshot's key on "+h.Name, c.has(h, "/stock/1"), true)
		}
	}
	oldest := c.fileWith("other_20200101T000000.000000Z.v1.db", snapshots.Stock(t, "3.4.23"))
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", oldest, "--yes"), 3, "other by its file's name", "--cluster other")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", oldest, "--cluster", "other", "--yes", "--timeout", "1m"), 0, "authentication")
	serves()

	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", snapshots.File("3.5.21"), "--yes", "--timeout", "1m"), 0, "authentication")
	equal(t, "a key from before the restore", c.has(c.Nodes()[0], "/afterwards"), false)
	serves()

	downgrading := snapshots.With(t, snapshots.Stock(t, "3.6.5"), "cluster", "downgrade", `{"target-version":"3.5.0","enabled":true}`)
	unhashed := c.fileWith("db", downgrading[:len(downgrading)-32])
	piped := func(flags string) sandbox.Result {
		script := `gzip <"$1" | "$0" restore --from - --skip-hash-check ` + flags
		return c.Client().Run(c.ctx, sandbox.Command{Args: []string{"sh", "-c", script, binary, unhashed}, Env: c.Client().Env()})
	}
	c.expect(piped(""), 2, "--yes")
	c.expect(piped("--dry-run"), 0, "authentication", "downgrade", "dry run")
	c.expect(piped("--yes"), 0, "serves again")
	serves()
}

func TestRestoreRefusesANewerEtcdAndRaisesATightQuota(t *testing.T) {
	const quota = 16 * api.MiB
	tight := func(cfg *api.Cluster) { cfg.Storage.Quota = quota }
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, withoutSchedule)})
	before := c.healthy()
	small, err := os.ReadFile(c.snapshot())
	c.must(err)
	newer := c.fileWith("newer.db", snapshots.With(t, snapshots.With(t, small, "meta", "storageVersion", "3.99.0"), "cluster", "clusterVersion", "3.99.0"))
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", newer, "--yes", "--timeout", "20s"), 2, "nothing was changed", "etcd 3.99")
	equal(t, "cluster", c.healthy().ClusterID, before.ClusterID)

	client := c.etcd()
	for i := range quota/api.MiB + 1 {
		_, err := client.Put(c.ctx, fmt.Sprint("/large/", int(i)), strings.Repeat("x", int(api.MiB)))
		c.must(err)
	}
	large := c.snapshot()
	other := startAnother(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, withoutSchedule, tight)})
	h := other.Host("cp-1")
	other.expect(other.on(h.Name, "restore", "--from", large, "--data-dir", h.DataDir()), 3, "storage.quota", "render")
	other.must(other.Resume(other.ctx))
	other.healthy()
	other.expect(other.Etcdpivot(other.ctx, "restore", "--from", large, "--cluster", before.ClusterID.String(), "--yes"), 0, "storage.quota is raised")
	other.put("/afterwards")
	equal(t, "alarms", other.healthy().Alarms, nil)
}
