package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestRecoverKeepsTheSurvivorsWholeLogThroughEveryKill(t *testing.T) {
	c := installed(t)
	c.seed()
	survivor := c.leader()
	others := slices.DeleteFunc(c.Nodes(), func(h *sandbox.Host) bool { return h.Name == survivor.Name })
	client := c.etcd(survivor)
	_, err := client.Put(c.ctx, "/acknowledged", "written")
	c.must(err)
	// The leader logs this write and never learns its fate, as a follower may not of one that was acknowledged.
	c.must(errors.Join(others[0].Freeze(), others[1].Freeze()))
	if _, err := client.Put(c.ctx, "/tail", "written"); err == nil {
		t.Fatal("a write was acknowledged without a quorum")
	}
	c.destroy(others...)
	c.says("no quorum")

	lost := others[0].Name + "," + others[1].Name
	dry := c.run("recover", "--lost", lost, "--dry-run")
	var term, index, committed int
	_, row, _ := strings.Cut(dry, survivor.Name)
	if _, err := fmt.Sscan(row, &term, &index, &committed); err != nil || index <= committed {
		t.Fatalf("the survivor should have an uncommitted tail:\n%s", dry)
	}
	c.must(survivor.Kill())
	k := c.crashing("fenced", "extracted", "planting", "adopted", "planted")
	k.keep(survivor)
	c.says("no quorum")
	// The survivor may die before it has answered, and then goes on by itself.
	if result := c.on(survivor.Name, "recover", "--lost", lost, "--yes"); result.ExitCode != 0 {
		c.expect(result, 1, "it goes on by itself")
	}
	c.until("it serves again", func(s api.Status) bool { return s.Is(api.ConditionAvailable) })
	equal(t, "points that were never reached", k.left(), nil)
	c.put("/afterwards")
	c.must(errors.Join(others[0].Start(), others[1].Start()))
	c.healthy()
	c.holdsSeed(c.Nodes()...)
	for _, key := range []string{"/acknowledged", "/tail", "/afterwards"} {
		equal(t, key, c.has(others[0], key), true)
	}
}

func TestRecoverPicksTheMostAdvancedOfTwo(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 5, Configure: foundOnNode})
	c.healthy()
	n := c.Nodes()
	c.stop(n[0])
	c.seed()
	c.holdsSeed(n[4])
	c.destroy(n[1:4]...)
	c.must(n[0].Partition())
	c.must(n[0].Start())
	c.answers(n[0], "/readyz", http.StatusServiceUnavailable, "has no quorum")
	c.until("cp-5 has no leader", func(s api.Status) bool { return !s.Is(api.ConditionAvailable) })
	c.must(errors.Join(n[4].Kill(), n[4].Start(), n[0].Heal()))
	c.eventually(func() error { return c.Etcdpivot(c.ctx, "recover", "--lost", "cp-2,cp-3,cp-4", "--dry-run").Err() })
	c.expect(c.Etcdpivot(c.ctx, "recover", "--lost", "cp-2,cp-3,cp-4", "--yes"), 0, "cp-5 starts the new cluster")
	c.holdsSeed(n[4])
}

func TestRecoverAfterTheOnlyVoterIsLost(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
	c.seed()
	c.must(c.Host("cp-1").Start())
	c.says("promoting cp-1 alone would make two voters")
	c.must(c.Bootstrap().Kill())
	c.says("no quorum", "etcd-bootstrap does not answer", "bring back 1 with its data", "Lost quorum")

	// For all that cp-1 knows, the other two have been promoted since it last heard of the cluster.
	c.expect(c.Etcdpivot(c.ctx, "recover", "--lost", api.BootstrapName, "--yes"), 3, "cp-2, cp-3 cannot be reached")
	c.must(c.Resume(c.ctx))
	c.eventually(func() error { return c.Etcdpivot(c.ctx, "recover", "--lost", api.BootstrapName, "--dry-run").Err() })
	c.run("recover", "--lost", api.BootstrapName, "--yes")
	c.healthy()
	c.hasOnlyItsNodes()
	c.holdsSeed(c.Nodes()...)
}

func TestTwoRecoveriesThatNeverMetEndAsOneCluster(t *testing.T) {
	// A snapshot of the first recovery, in the store that the hosts share, would rightly stop the second.
	c := installed(t, withoutSchedule)
	c.seed()
	c.holdsSeed(c.Nodes()...)
	first, second, third := c.Host("cp-1"), c.Host("cp-2"), c.Host("cp-3")
	c.must(errors.Join(second.Kill(), third.Kill()))
	c.says("no quorum")
	c.changes(true, "recover", "--lost", "cp-2,cp-3", "--yes")
	c.must(errors.Join(first.Kill(), second.Start()))
	c.says("no quorum", "cp-1 does not answer")
	c.run("recover", "--lost", "cp-1,cp-3", "--yes")
	later := c.reach(api.StageComplete).ClusterID

	c.must(first.Start())
	c.says("promoting cp-1 alone")
	c.must(third.Start())
	equal(t, "cluster", c.healthy().ClusterID, later)
	c.holdsSeed(c.Nodes()...)
}

func TestRecoverWithEveryConfigDamaged(t *testing.T) {
	c := installed(t)
	c.seed()
	c.holdsSeed(c.Nodes()...)
	survivor, others := c.Nodes()[0], c.Nodes()[1:]
	c.destroy(others...)
	c.must(survivor.Kill())
	desired, admin := filepath.Join(survivor.Assets(), "state", "desired.json"), filepath.Join(c.Admin(), "cluster.yaml")
	c.must(os.Remove(filepath.Join(survivor.DataDir(), "member", "etcdpivot.json")))
	c.must(errors.Join(os.WriteFile(desired, make([]byte, 512), 0o600), os.WriteFile(admin, []byte("nodes: [\n"), 0o600)))
	c.expect(c.on(survivor.Name, "node"), 2, "desired.json is damaged; move it away")

	// All that can be found is the config from before the cluster grew.
	old := c.Config()
	old.Nodes = old.Nodes[:1]
	data, err := old.YAML()
	c.must(errors.Join(err, os.Remove(desired), os.WriteFile(filepath.Join(survivor.Assets(), "cluster.yaml"), data, 0o600), survivor.Start()))
	c.says("no quorum")

	recover, join := []string{"recover", "--lost", "cp-2,cp-3", "--yes"}, "--join="+survivor.Address().String()
	c.expect(c.Etcdpivot(c.ctx, recover...), 2, "config is damaged", "--join", "cluster.yaml:")
	equal(t, "replicas", c.run("replicas", join), "3\n")
	c.expect(c.Etcdpivot(c.ctx, "recover", "--yes", join), 3, "could go on as a second cluster", "--lost cp-2,cp-3")
	c.expect(c.Etcdpivot(c.ctx, append(recover, join)...), 0, "does not name cp-2, cp-3", "grows back to 3 nodes", "serves again")

	c.must(errors.Join(os.WriteFile(admin, []byte(c.run("config", "get", join)), 0o600), others[0].Start(), others[1].Start()))
	equal(t, "members", len(c.healthy().Members), 3)
	c.holdsSeed(c.Nodes()...)
	equal(t, "warnings once the admin bundle is mended", c.Etcdpivot(c.ctx, "status").Stderr, "")
}
