package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

func TestAnyMachineRestoresASnapshotThatOnlyOthersHold(t *testing.T) {
	c := installedApart(t, yearly)
	first := c.lastBackup()
	c.put("/data/kept")
	saver := c.follower()
	second := printed[snapshotReport](c, c.on(saver.Name, "snapshot", "save", "-o", "json")).Location
	between := time.Now().Format(time.RFC3339Nano)
	c.put("/data/wrong")
	holders := c.awaitTwoCopies(second, c.Nodes()...)
	other := c.nodesBut(holders...)[0]
	c.must(saver.Kill())

	listed := strings.Fields(c.on(other.Name, "snapshot", "list").Stdout)
	address := listed[len(listed)-1]
	equal(t, "the last that is listed", strings.HasSuffix(address, ":"+second), true)
	for _, location := range []string{address, second} {
		c.expect(c.on(other.Name, "restore", "--from", location, "--dry-run"), 0, second)
	}
	c.expect(c.Etcdpivot(c.ctx, "snapshot", "verify"), 0, second+" is intact")
	c.expect(c.Etcdpivot(c.ctx, "snapshot", "verify", "cp-9:"+strings.Replace(second, "_2", "_1", 1)), 2, "no node that answers has")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--at", "-24h", "--yes"), 3, "no snapshot is that old", first)
	c.expect(c.on(other.Name, "restore", "--at", between, "--yes"), 0, second)
	equal(t, "the keys", []bool{c.has(other, "/data/kept"), c.has(other, "/data/wrong")}, []bool{true, false})

	t.Log("The restored data gets a snapshot of its own.")
	c.lastBackup(first, second)
}

func TestAMachineWithoutTheSharedStoreReadsTheArchiveThroughANode(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, archiving)})
	c.separateStores()
	c.startWith(c.Host("cp-1"))
	c.must(c.Client().Start())
	c.archived(1)
	c.archived(c.put("/data/1"))
	equal(t, "the latest keys", c.run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"), "/data/1\n")
}

func TestAnotherClustersSnapshotIsRefusedUnderAnyName(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	staging := startAnother(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, func(cfg *api.Cluster) { cfg.Name = "staging" })})
	before := c.healthy()
	staging.healthy()
	staging.put("/staging")
	// Stock etcdctl saves it, and it gets a name of this cluster's.
	file := c.backdate(staging.snapshot(), t.TempDir(), time.Now())
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", file, "--yes"), 3, "another cluster, staging", "--cluster staging")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", file, "--cluster", "sandbox", "--yes"), 3, "the snapshot is of staging")
	equal(t, "the cluster", c.healthy().ClusterID, before.ClusterID)
	c.run("restore", "--from", file, "--cluster", "staging", "--yes")
	equal(t, "staging's key", c.has(c.Host("cp-1"), "/staging"), true)
}

func TestRecoverDoesNotDropWhatTheBackupsHold(t *testing.T) {
	c := installed(t, archiving)
	c.archived(1)
	behind := c.follower()
	lost := c.nodesBut(behind)
	c.stop(behind)
	c.seed()
	last := c.put("/last")
	c.until("the last write is archived", func(s api.Status) bool { return s.Archive != nil && s.Archive.Revision >= last })
	c.destroy(lost...)
	c.startWith(behind)
	names := lost[0].Name + "," + lost[1].Name
	c.says("no quorum")
	c.expect(c.Etcdpivot(c.ctx, "recover", "--lost", names, "--yes"), 3, "the backups reach revision", "restore --at latest", "--ignore-backups")
	c.expect(c.Etcdpivot(c.ctx, "recover", "--lost", names, "--ignore-backups", "--dry-run"), 0)
	c.run("restore", "--at", "latest", "--lost", names, "--yes")
	c.holdsSeed(behind)
}

func TestRestoringTheLatestDoesNotDropWhatASurvivorHolds(t *testing.T) {
	c := installed(t, yearly)
	saved := c.lastBackup()
	c.seed()
	c.holdsSeed(c.Nodes()...)
	c.destroy(c.Host("cp-2"), c.Host("cp-3"))
	c.says("no quorum")
	c.expect(c.Etcdpivot(c.ctx, "restore", "--at", "latest", "--lost", "cp-2,cp-3", "--yes"), 3, "etcdpivot recover", "--from "+saved)
	c.expect(c.Etcdpivot(c.ctx, "restore", "--from", saved, "--lost", "cp-2,cp-3", "--dry-run"), 0)
}

func TestRestoringTheLatestLooksAtTheCronJobsBucket(t *testing.T) {
	c := start(t, sandbox.Options{Nodes: 1, Configure: with(foundOnNode, yearly)})
	c.lastBackup()
	server := s3server.StartOn(t, c.Client())
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Backup.CronJob = api.CronJob{Schedule: "@daily", Store: server.URL("job")} }), 0)
	withKeys := func(args ...string) sandbox.Result {
		return c.Client().Run(c.ctx, sandbox.Command{Args: append([]string{binary}, args...), Env: append(c.Client().Env(), server.Env()...)})
	}
	c.put("/newer")
	newer := printed[snapshotReport](c, withKeys("snapshot", "save", "--store", server.URL("job"), "--keep=1", "--keep-daily=7", "-o", "json")).Location
	c.expect(withKeys("restore", "--at", "latest", "--yes"), 3, "the CronJob has a newer snapshot", "--from "+newer)
}
