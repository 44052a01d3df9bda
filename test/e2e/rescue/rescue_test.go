package rescue

import (
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/s3server"
)

func TestAnyMachineRestoresASnapshotThatOnlyOthersHold(t *testing.T) {
	c := e2e.InstalledApart(t, e2e.Yearly)
	first := c.LastBackup()
	c.Put("/data/kept")
	saver := c.Follower()
	second := e2e.Printed[e2e.SnapshotReport](c, c.On(saver.Name, "snapshot", "save", "-o", "json")).Location
	between := time.Now().Format(time.RFC3339Nano)
	c.Put("/data/wrong")
	holders := c.AwaitTwoCopies(second, c.Nodes()...)
	other := c.NodesBut(holders...)[0]
	c.Must(saver.Kill())

	listed := strings.Fields(c.On(other.Name, "snapshot", "list").Stdout)
	address := listed[len(listed)-1]
	e2e.Equal(t, "the last that is listed", strings.HasSuffix(address, ":"+second), true)
	for _, location := range []string{address, second} {
		c.Expect(c.On(other.Name, "restore", "--from", location, "--dry-run"), 0, second)
	}
	c.Expect(c.Etcdpivot(c.Ctx, "snapshot", "verify"), 0, second+" is intact")
	c.Expect(c.Etcdpivot(c.Ctx, "snapshot", "verify", "cp-9:"+strings.Replace(second, "_2", "_1", 1)), 2, "no node that answers has")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--at", "-24h", "--yes"), 3, "no snapshot is that old", first)
	c.Expect(c.On(other.Name, "restore", "--at", between, "--yes"), 0, second)
	e2e.Equal(t, "the keys", []bool{c.Has(other, "/data/kept"), c.Has(other, "/data/wrong")}, []bool{true, false})

	t.Log("The restored data gets a snapshot of its own.")
	c.LastBackup(first, second)
}

func TestAMachineWithoutTheSharedStoreReadsTheArchiveThroughANode(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.Archiving)})
	c.SeparateStores()
	c.StartWith(c.Host("cp-1"))
	c.Must(c.Client().Start())
	c.Archived(1)
	c.Archived(c.Put("/data/1"))
	e2e.Equal(t, "the latest keys", c.Run("snapshot", "keys", "--prefix", "/data/", "--at", "latest"), "/data/1\n")
}

func TestAnotherClustersSnapshotIsRefusedUnderAnyName(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	staging := e2e.StartAnother(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, func(cfg *api.Cluster) { cfg.Name = "staging" })})
	before := c.Healthy()
	staging.Healthy()
	staging.Put("/staging")
	// Stock etcdctl saves it, and it gets a name of this cluster's.
	file := c.Backdate(staging.Snapshot(), t.TempDir(), time.Now())
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", file, "--yes"), 3, "another cluster, staging", "--cluster staging")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", file, "--cluster", "sandbox", "--yes"), 3, "the snapshot is of staging")
	e2e.Equal(t, "the cluster", c.Healthy().ClusterID, before.ClusterID)
	c.Run("restore", "--from", file, "--cluster", "staging", "--yes")
	e2e.Equal(t, "staging's key", c.Has(c.Host("cp-1"), "/staging"), true)
}

func TestRecoverDoesNotDropWhatTheBackupsHold(t *testing.T) {
	c := e2e.Installed(t, e2e.Archiving)
	c.Archived(1)
	behind := c.Follower()
	lost := c.NodesBut(behind)
	c.Stop(behind)
	c.Seed()
	last := c.Put("/last")
	c.Until("the last write is archived", func(s api.Status) bool { return s.Archive != nil && s.Archive.Revision >= last })
	c.Destroy(lost...)
	c.StartWith(behind)
	names := lost[0].Name + "," + lost[1].Name
	c.Says("no quorum")
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--lost", names, "--yes"), 3, "the backups reach revision", "restore --at latest", "--ignore-backups")
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--lost", names, "--ignore-backups", "--dry-run"), 0)
	c.Run("restore", "--at", "latest", "--lost", names, "--yes")
	c.HoldsSeed(behind)
}

func TestRestoringTheLatestDoesNotDropWhatASurvivorHolds(t *testing.T) {
	c := e2e.Installed(t, e2e.Yearly)
	saved := c.LastBackup()
	c.Seed()
	c.HoldsSeed(c.Nodes()...)
	c.Destroy(c.Host("cp-2"), c.Host("cp-3"))
	c.Says("no quorum")
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--at", "latest", "--lost", "cp-2,cp-3", "--yes"), 3, "etcdpivot recover", "--from "+saved)
	c.Expect(c.Etcdpivot(c.Ctx, "restore", "--from", saved, "--lost", "cp-2,cp-3", "--dry-run"), 0)
}

func TestRestoringTheLatestLooksAtTheCronJobsBucket(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, e2e.Yearly)})
	c.LastBackup()
	server := s3server.StartOn(t, c.Client())
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Backup.CronJob = api.CronJob{Schedule: "@daily", Store: server.URL("job")} }), 0)
	withKeys := func(args ...string) sandbox.Result {
		return c.Client().Run(c.Ctx, sandbox.Command{Args: append([]string{e2e.Binary}, args...), Env: append(c.Client().Env(), server.Env()...)})
	}
	c.Put("/newer")
	newer := e2e.Printed[e2e.SnapshotReport](c, withKeys("snapshot", "save", "--store", server.URL("job"), "--keep=1", "--keep-daily=7", "-o", "json")).Location
	c.Expect(withKeys("restore", "--at", "latest", "--yes"), 3, "the CronJob has a newer snapshot", "--from "+newer)
}
