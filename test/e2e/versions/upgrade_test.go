//go:build heavy

package versions

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// raised is how a host's stored state shows this release's level.
const raised = `"level 2"`

// hastenedHour makes the hour before the level rises last three seconds.
const hastenedHour = "ETCDPIVOT_HASTE=1200"

// withHistory uses much of what the previous release added, since it treats a state that lists any of that differently.
func withHistory(cfg *api.Cluster) {
	cfg.Replicas, cfg.Log.Format, cfg.TLS.MinVersion = 3, api.LogJSON, "VersionTLS13"
	cfg.Backup.Continuous.Enabled = true
}

func (c *cluster) lead(h *sandbox.Host) {
	c.t.Helper()
	status := c.until("all three serve", func(s api.Status) bool { return s.Is(api.ConditionNodesServing) })
	leader, _ := status.Leader()
	client, err := c.Etcd(api.URL(leader.Address, c.Config().Ports.Client))
	c.must(err)
	defer client.Close()
	i := slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return m.Name == h.Name })
	_, err = client.MoveLeader(c.ctx, uint64(status.Members[i].ID))
	c.must(err)
}

func (c *cluster) awaitRaised(hosts ...*sandbox.Host) {
	c.t.Helper()
	c.until("the level has risen", func(api.Status) bool {
		return !slices.ContainsFunc(hosts, func(h *sandbox.Host) bool { return !strings.Contains(c.storedState(h), raised) })
	})
}

func TestUpgradeAndRollBackUnderLoad(t *testing.T) {
	for name, configure := range map[string]func(*api.Cluster){"a plain cluster": func(*api.Cluster) {}, "a cluster with a history": withHistory} {
		t.Run(name, func(t *testing.T) { upgradeAndRollBack(install(t, previous, configure)) })
	}
}

func upgradeAndRollBack(c *cluster) {
	c.put("/early")
	oldSnapshot := c.snapshot(previous)
	load, err := c.StartLoad(c.ctx)
	c.must(err)
	for i, h := range c.Nodes() {
		c.switchTo(current, h)
		// Either command changes the mixed cluster, whichever release leads it.
		for _, leader := range []*sandbox.Host{c.Host("cp-1"), c.Host("cp-3")} {
			c.lead(leader)
			c.must(load.AwaitWrites(c.ctx, 50))
			c.must(c.apply(previous, keep(uint16(10+i))).Err())
			c.must(c.apply(current, keep(uint16(20+i))).Err())
		}
	}
	c.run(current, "certs", "issue", "--name", "cilium", "--out", c.t.TempDir())
	c.run(current, "certs", "revoke", "cilium")
	newSnapshot := c.snapshot(current)
	for _, h := range c.Nodes() {
		c.switchTo(previous, h)
		c.must(load.AwaitWrites(c.ctx, 50))
	}
	report, err := load.Stop(c.ctx)
	c.must(err)
	c.t.Log(report)
	c.must(report.Err())
	if got := c.config(previous).Backup.Keep; got != 22 {
		c.t.Errorf("backup.keep is %d after the rollback, and was 22", got)
	}
	c.expect(c.try(previous, c.Client(), "certs", "status"), 0, "Revoked")
	c.run(previous, "snapshot", "verify", newSnapshot)

	c.switchTo(current, c.Nodes()...)
	c.put("/late")
	c.run(current, "restore", "--from", oldSnapshot, "--yes")
	if !c.has("/early") || c.has("/late") {
		c.t.Error("the previous release's snapshot did not restore")
	}
}

func TestTheLevelRisesOnlyWithEveryHostAndThenRefusesThePreviousRelease(t *testing.T) {
	c := install(t, previous)
	c.env = []string{hastenedHour}
	c.put("/key")
	snapshot, late := c.snapshot(previous), c.Host("cp-3")
	c.switchTo(current, c.Nodes()[:2]...)
	c.lead(c.Host("cp-1"))
	c.stop(late)
	time.Sleep(4 * time.Second)
	c.must(c.apply(previous, keep(9)).Err())
	c.start(previous, late)
	c.healthy()
	time.Sleep(4 * time.Second)
	if stored := c.storedState(late); !strings.Contains(stored, `"keep": 9`) || strings.Contains(c.storedState(c.Host("cp-1")), raised) {
		t.Fatalf("cp-3 has not caught up, or the level has risen without it:\n%s", stored)
	}

	c.switchTo(current, late)
	c.awaitRaised(c.Nodes()...)
	const refusal = "the cluster is at level 2, and this etcdpivot supports only level 1; upgrade it"
	c.expect(c.apply(previous, keep(10)), 3, refusal)
	c.expect(c.try(previous, c.Client(), "restore", "--from", snapshot, "--yes"), 3, refusal)
	c.run(previous, "status", "--check")
	c.stop(late)
	c.expect(late.Run(c.ctx, command(previous, late)), 2, "level 2")
	c.start(current, late)

	// The gateway is still the previous release's, and can restart.
	c.must(c.Client().Kill())
	c.start(previous, c.Client())
	if !c.has("/key") {
		t.Error("the key is gone")
	}
	c.until("the gateway is named as outdated", func(s api.Status) bool {
		return len(s.Gateways) == 1 && s.Gateways[0].Outdated && s.Gateways[0].Host == "cp-1"
	})
}

// This is a host that is rolled back between its last report and the write that raises the level.
func TestOldAgentThatMissedTheNewLevelCannotUndoIt(t *testing.T) {
	c := install(t, previous)
	h, others := c.Host("cp-3"), c.Nodes()[:2]
	stateDir := filepath.Join(h.Assets(), "state")
	c.must(os.CopyFS(c.Path("before"), os.DirFS(stateDir)))
	c.env = []string{hastenedHour}
	c.switchTo(current, c.Nodes()...)
	c.awaitRaised(c.Nodes()...)
	c.stop(h)
	c.must(os.RemoveAll(stateDir))
	c.must(os.Rename(c.Path("before"), stateDir))

	c.start(previous, h)
	c.says("the etcdpivot on cp-3 supports only level 1")
	c.lead(h)
	c.expect(c.apply(previous, keep(9)), 3, "nothing was changed")
	c.awaitRaised(others...)

	c.switchTo(current, h)
	c.healthy()
	c.awaitRaised(h)
}

func TestBackupsOfBothReleasesAreOneHistory(t *testing.T) {
	c := install(t, previous, func(cfg *api.Cluster) { cfg.Backup.Continuous.Enabled = true })
	archive := func(key string) string {
		c.put(key)
		c.until(key+" is archived", func(s api.Status) bool {
			return s.Is(api.ConditionBackedUp) && strings.Contains(c.try(previous, c.Client(), "snapshot", "keys", "--at", "latest").Stdout, key)
		})
		return time.Now().Format(time.RFC3339Nano)
	}
	archive("/before")
	between := archive("/between")
	c.switchTo(current, c.Nodes()...)
	archive("/after")
	if keys := c.run(current, "snapshot", "keys", "--at", between); !strings.Contains(keys, "/before") || strings.Contains(keys, "/after") {
		t.Errorf("before the upgrade it had %s", keys)
	}
	c.until("the earlier release's snapshot counts as the cluster's", func(s api.Status) bool {
		listed := c.run(current, "snapshot", "list", "-o", "json")
		return strings.Contains(listed, `"Found"`) && !strings.Contains(fmt.Sprint(s.Hosts), "also holds")
	})
	c.run(current, "restore", "--at", "latest", "--yes")
	if !c.has("/before") || !c.has("/after") {
		t.Error("the archive did not restore")
	}
}
