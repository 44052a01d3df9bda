package recovery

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestRecoverKeepsTheSurvivorsWholeLogThroughEveryKill(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	survivor := c.Leader()
	others := slices.DeleteFunc(c.Nodes(), func(h *sandbox.Host) bool { return h.Name == survivor.Name })
	client := c.EtcdOf(survivor)
	_, err := client.Put(c.Ctx, "/acknowledged", "written")
	c.Must(err)
	// The leader logs this write and never learns its fate, as a follower may not of one that was acknowledged.
	c.Must(errors.Join(others[0].Freeze(), others[1].Freeze()))
	if _, err := client.Put(c.Ctx, "/tail", "written"); err == nil {
		t.Fatal("a write was acknowledged without a quorum")
	}
	c.Destroy(others...)
	c.Says("no quorum")

	lost := others[0].Name + "," + others[1].Name
	dry := c.Run("recover", "--lost", lost, "--dry-run")
	var term, index, committed int
	_, row, _ := strings.Cut(dry, survivor.Name)
	if _, err := fmt.Sscan(row, &term, &index, &committed); err != nil || index <= committed {
		t.Fatalf("the survivor should have an uncommitted tail:\n%s", dry)
	}
	c.Must(survivor.Kill())
	k := c.Crashing("fenced", "extracted", "planting", "adopted", "planted")
	k.Keep(survivor)
	c.Says("no quorum")
	// The survivor may die before it has answered, and then goes on by itself.
	if result := c.On(survivor.Name, "recover", "--lost", lost, "--yes"); result.ExitCode != 0 {
		c.Expect(result, 1, "it goes on by itself")
	}
	c.Until("it serves again", func(s api.Status) bool { return s.Is(api.ConditionAvailable) })
	e2e.Equal(t, "points that were never reached", k.Left(), nil)
	c.Put("/afterwards")
	c.Must(errors.Join(others[0].Start(), others[1].Start()))
	c.Healthy()
	c.HoldsSeed(c.Nodes()...)
	for _, key := range []string{"/acknowledged", "/tail", "/afterwards"} {
		e2e.Equal(t, key, c.Has(others[0], key), true)
	}
}

func TestRecoverPicksTheMostAdvancedOfTwo(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 5, Configure: e2e.FoundOnNode})
	c.Healthy()
	n := c.Nodes()
	c.Stop(n[0])
	c.Seed()
	c.HoldsSeed(n[4])
	c.Destroy(n[1:4]...)
	c.Must(n[0].Partition())
	c.Must(n[0].Start())
	c.Answers(n[0], "/readyz", http.StatusServiceUnavailable, "has no quorum")
	c.Until("cp-5 has no leader", func(s api.Status) bool { return !s.Is(api.ConditionAvailable) })
	c.Must(errors.Join(n[4].Kill(), n[4].Start(), n[0].Heal()))
	c.Eventually(func() error { return c.Etcdpivot(c.Ctx, "recover", "--lost", "cp-2,cp-3,cp-4", "--dry-run").Err() })
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--lost", "cp-2,cp-3,cp-4", "--yes"), 0, "cp-5 starts the new cluster")
	c.HoldsSeed(n[4])
}

func TestRecoverAfterTheOnlyVoterIsLost(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageScaleUp})
	c.Seed()
	c.Must(c.Host("cp-1").Start())
	c.Says("promoting cp-1 alone would make two voters")
	c.Must(c.Bootstrap().Kill())
	c.Says("no quorum", "etcd-bootstrap does not answer", "1 of 1 voters", "bring back the voters that are down, with their data", "Lost quorum")

	// For all that cp-1 knows, the other two have been promoted since it last heard of the cluster.
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--lost", api.BootstrapName, "--yes"), 3, "cp-2, cp-3 cannot be reached")
	c.Must(c.Resume(c.Ctx))
	c.Eventually(func() error { return c.Etcdpivot(c.Ctx, "recover", "--lost", api.BootstrapName, "--dry-run").Err() })
	c.Run("recover", "--lost", api.BootstrapName, "--yes")
	c.Healthy()
	c.HasOnlyItsNodes()
	c.HoldsSeed(c.Nodes()...)
}

func TestTwoRecoveriesThatNeverMetEndAsOneCluster(t *testing.T) {
	// A snapshot of the first recovery, in the store that the hosts share, would rightly stop the second.
	c := e2e.Installed(t, e2e.WithoutSchedule)
	c.Seed()
	c.HoldsSeed(c.Nodes()...)
	first, second, third := c.Host("cp-1"), c.Host("cp-2"), c.Host("cp-3")
	c.Must(errors.Join(second.Kill(), third.Kill()))
	c.Says("no quorum")
	c.Changes(true, "recover", "--lost", "cp-2,cp-3", "--yes")
	c.Must(errors.Join(first.Kill(), second.Start()))
	c.Says("no quorum", "cp-1 does not answer")
	c.Run("recover", "--lost", "cp-1,cp-3", "--yes")
	later := c.Reach(api.StageComplete).ClusterID

	c.Must(first.Start())
	c.Says("promoting cp-1 alone")
	c.Must(third.Start())
	e2e.Equal(t, "cluster", c.Healthy().ClusterID, later)
	c.HoldsSeed(c.Nodes()...)
}

func TestRecoverWithEveryConfigDamaged(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	c.HoldsSeed(c.Nodes()...)
	survivor, others := c.Nodes()[0], c.Nodes()[1:]
	c.Destroy(others...)
	c.Must(survivor.Kill())
	desired, admin := filepath.Join(survivor.Assets(), "state", "desired.json"), filepath.Join(c.Admin(), "cluster.yaml")
	c.Must(os.Remove(filepath.Join(survivor.DataDir(), "member", "etcdpivot.json")))
	c.Must(errors.Join(os.WriteFile(desired, make([]byte, 512), 0o600), os.WriteFile(admin, []byte("nodes: [\n"), 0o600)))
	c.Expect(c.On(survivor.Name, "node"), 2, "desired.json is damaged; move it away")

	// All that can be found is the config from before the cluster grew.
	old := c.Config()
	old.Nodes = old.Nodes[:1]
	data, err := old.YAML()
	c.Must(errors.Join(err, os.Remove(desired), os.WriteFile(filepath.Join(survivor.Assets(), "cluster.yaml"), data, 0o600), survivor.Start()))
	c.Says("no quorum")

	recover, join := []string{"recover", "--lost", "cp-2,cp-3", "--yes"}, "--join="+survivor.Address().String()
	c.Expect(c.Etcdpivot(c.Ctx, recover...), 2, "config is damaged", "--join", "cluster.yaml:")
	e2e.Equal(t, "replicas", c.Run("replicas", join), "3\n")
	c.Expect(c.Etcdpivot(c.Ctx, "recover", "--yes", join), 3, "could go on as a second cluster", "--lost cp-2,cp-3")
	c.Expect(c.Etcdpivot(c.Ctx, append(recover, join)...), 0, "does not name cp-2, cp-3", "grows back to 3 nodes", "serves again")

	c.Must(errors.Join(os.WriteFile(admin, []byte(c.Run("config", "get", join)), 0o600), others[0].Start(), others[1].Start()))
	e2e.Equal(t, "members", len(c.Healthy().Members), 3)
	c.HoldsSeed(c.Nodes()...)
	e2e.Equal(t, "warnings once the admin bundle is mended", c.Etcdpivot(c.Ctx, "status").Stderr, "")
}
