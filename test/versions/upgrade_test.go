//go:build versions

package versions

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestUpgradeAndRollBackUnderLoad(t *testing.T) {
	c := install(t, first)
	c.put("/early")
	oldSnapshot := c.snapshot(first)
	load, err := c.StartLoad(c.ctx)
	c.must(err)

	c.expect(c.apply(current, useFeature), 3, "the etcdpivot on cp-1, cp-2, cp-3 does not")
	for i, h := range c.Nodes() {
		c.switchTo(current, h)
		c.must(load.AwaitWrites(c.ctx, 50))
		// Either command changes the mixed cluster, whichever release leads it.
		c.must(c.apply(first, keep(uint16(10+i))).Err())
		c.must(c.apply(current, keep(uint16(20+i))).Err())
		if h.Name != "cp-3" {
			c.expect(c.apply(current, useFeature), 3, "only once every host understands it")
		}
	}
	c.must(c.apply(current, useFeature).Err())
	c.holdFeature(c.Nodes()...)
	c.must(c.apply(current, dropFeature).Err())
	newSnapshot := c.snapshot(current)
	for _, h := range c.Nodes() {
		c.switchTo(first, h)
		c.must(load.AwaitWrites(c.ctx, 50))
	}
	report, err := load.Stop(c.ctx)
	c.must(err)
	t.Log(report)
	c.must(report.Err())
	if got := c.config(first).Backup.Keep; got != 22 {
		t.Errorf("backup.keep is %d after the rollback, and was 22", got)
	}

	c.run(first, "snapshot", "verify", newSnapshot)
	c.switchTo(current, c.Nodes()...)
	c.put("/late")
	c.run(current, "restore", "--from", oldSnapshot, "--yes")
	if !c.has("/early") || c.has("/late") {
		t.Error("the first release's snapshot did not restore")
	}
}

func TestHostThatWasOffThroughout(t *testing.T) {
	c := install(t, first)
	off := c.Host("cp-3")
	c.stop(off)
	c.switchTo(current, c.Nodes()[:2]...)
	c.expect(c.apply(current, useFeature), 3, "cp-3 does not answer")
	c.must(c.apply(current, keep(9)).Err())
	c.put("/meanwhile")

	c.start(first, off)
	c.healthy()
	if !strings.Contains(c.storedState(off), `"keep": 9`) {
		t.Errorf("cp-3 has not caught up:\n%s", c.storedState(off))
	}
	for _, feature := range []func(*api.Cluster){
		useFeature,
		func(cfg *api.Cluster) { cfg.Backup.Store = "s3://backups?endpoint=http://10.77.0.2&addressing=path" },
	} {
		c.expect(c.apply(current, feature), 3, "only once every host understands it")
	}
	c.switchTo(current, off)
	c.must(c.apply(current, useFeature).Err())
	c.holdFeature(c.Nodes()...)
}

func TestOldAgentDoesNotStartOnAStateWithAFeature(t *testing.T) {
	c := install(t, current)
	c.must(c.apply(current, useFeature).Err())
	h := c.Host("cp-2")
	refused := func() {
		t.Helper()
		c.must(h.Kill())
		c.expect(h.Run(c.ctx, command(first, h)), 2, "record.json has format 2")
		c.holdFeature(h)
	}
	refused()

	// The record that is put back from the copy beside the data refuses it too.
	c.start(current, h)
	c.healthy()
	c.must(h.Kill())
	c.must(os.RemoveAll(filepath.Join(h.Assets(), "state")))
	c.start(current, h)
	c.healthy()
	refused()
}

func TestOldGatewayRestartsWithTheNewFeaturesOn(t *testing.T) {
	c := install(t, current)
	c.put("/key")
	c.must(c.apply(current, func(cfg *api.Cluster) {
		useFeature(cfg)
		cfg.Backup.Store = "s3://backups?endpoint=http://10.77.0.2&addressing=path"
		cfg.Backup.Drill.Schedule, cfg.Backup.Continuous.Enabled = "@yearly", true
		cfg.Replicas, cfg.ClientPort.ExtraNames = 3, []string{"etcd.example.test"}
		cfg.Backup.CronJob, cfg.Publish.Enabled = api.CronJob{Schedule: "@daily", Store: "s3://backups"}, new(true)
		cfg.TLS.MinVersion, cfg.Etcd.MaxTxnOps, cfg.Log.Format, cfg.Pods.Gateway.Labels = "VersionTLS13", 256, api.LogJSON, []string{"team=core"}
	}).Err())
	// Nothing here can publish or take a backup, so the cluster does not count as healthy.
	upToDate := func() { c.run(current, "wait", "--for", "condition=UpToDate") }
	upToDate()
	c.run(current, "token", "create", "--out", c.Path("token"))
	c.run(current, "certs", "issue", "--name", "cilium", "--out", t.TempDir())
	c.run(current, "certs", "revoke", "cilium")
	c.run(current, "certs", "rotate", "--root")
	upToDate()
	c.run(current, "cordon", "cp-3")
	c.holdFeature(c.Host("cp-1"))
	c.must(c.Client().Kill())
	c.start(first, c.Client())
	if !c.has("/key") {
		t.Error("the key is gone")
	}
	c.until("the gateway is named as outdated", func(s api.Status) bool {
		return len(s.Gateways) == 1 && s.Gateways[0].Outdated && s.Gateways[0].Host == "cp-1"
	})
}

// This is a host that is rolled back between its last report and the write that turns the feature on.
func TestOldAgentThatMissedAFeatureCannotUndoIt(t *testing.T) {
	c := install(t, current)
	h, others := c.Host("cp-3"), c.Nodes()[:2]
	stateDir := filepath.Join(h.Assets(), "state")
	c.stop(h)
	c.must(os.CopyFS(c.Path("before"), os.DirFS(stateDir)))
	c.start(current, h)
	c.healthy()
	c.must(c.apply(current, useFeature).Err())
	c.stop(h)
	c.must(os.RemoveAll(stateDir))
	c.must(os.Rename(c.Path("before"), stateDir))
	c.start(first, h)
	c.says("which the etcdpivot on cp-3 does not understand")

	// As the leader, it would write the next version without the field.
	c.lead(h)
	result := c.apply(first, keep(9))
	c.holdFeature(others...)
	c.expect(result, 3, "nothing was changed")

	c.switchTo(current, h)
	c.healthy()
	c.holdFeature(c.Nodes()...)
}

func (c *cluster) lead(h *sandbox.Host) {
	c.t.Helper()
	status := c.until("all three serve", func(s api.Status) bool { return s.Is(api.ConditionNodesServing) })
	leader, _ := status.Leader()
	client, err := c.Etcd(api.URL(leader.Address, c.Config().Ports.Client))
	c.must(err)
	defer client.Close()
	_, err = client.MoveLeader(c.ctx, uint64(status.Members[slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return m.Name == h.Name })].ID))
	c.must(err)
}
