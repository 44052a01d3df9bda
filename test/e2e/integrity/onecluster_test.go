package integrity

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestAReinstalledFounderWaitsForALateNetwork(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	before, h := c.Healthy(), c.Host("cp-1")
	c.Destroy(h)
	c.Must(errors.Join(h.Partition(), h.Start()))
	e2e.Equal(t, "whether it takes a write alone", c.TakesWrite(h, 6*time.Second), false)
	c.Must(h.Heal())
	c.Rejoins(h, before)
	c.HoldsSeed(h)
	e2e.Equal(t, "what it has set aside", len(c.SetAside(h)), 0)
}

func TestAFounderThatWaitedInVainYieldsToTheRealCluster(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	before, h := c.Healthy(), c.Host("cp-1")
	c.Destroy(h)
	c.Must(errors.Join(h.Partition(), h.Start()))
	e2e.Equal(t, "whether it starts without the others in the end", c.TakesWrite(h, *e2e.Patience), true)
	c.Must(h.Heal())
	c.Rejoins(h, before)
	c.HoldsSeed(h)
	e2e.Equal(t, "the write to the second cluster", c.Has(h, "/apart"), false)
	c.HasSetAside(h, "has yielded")
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 0, "has yielded to it with any writes that it took", "set-aside")
}

func TestAWipedBootstrapHostFoundsNoSecondCluster(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.OnlyReplicas})
	token, _ := c.Token("--uses", "3")
	c.Must(c.Resume(c.Ctx))
	for i := range 3 {
		h := c.Machine(i)
		c.Must(errors.Join(c.Join(h, token).Err(), h.Start()))
	}
	c.Exits(api.BootstrapName, 0)
	c.Destroy(c.Bootstrap())
	c.Must(c.Bootstrap().Start())
	c.Exits(api.BootstrapName, 3)
	c.LogSays(api.BootstrapName, "founds no second one")
	late := c.Machine(3)
	if result := c.Join(late, token, "--timeout", "3s"); result.ExitCode == 0 {
		t.Errorf("a token that is used up gives %+v", result)
	}
	if _, err := os.Stat(c.Bootstrap().DataDir() + "/member"); err == nil {
		t.Error("the bootstrap host has a member's data")
	}
}

// giveUp cuts the power of cp-2 and cp-3, and recovers the cluster on cp-1.
func giveUp(c *e2e.Cluster) (lost []*sandbox.Host) {
	c.T.Helper()
	c.Seed()
	c.HoldsSeed(c.Nodes()...)
	lost = c.Nodes()[1:]
	c.Must(errors.Join(lost[0].Kill(), lost[1].Kill()))
	c.Says("no quorum")
	c.Run("recover", "--lost", "cp-2,cp-3", "--yes")
	return lost
}

// startApart starts the hosts so that they reach each other, and not cp-1.
func startApart(c *e2e.Cluster, hosts []*sandbox.Host, env ...string) {
	c.T.Helper()
	c.Must(c.Host("cp-1").Partition())
	for _, h := range hosts {
		c.StartWith(h, env...)
	}
}

func TestHostsThatWereGivenUpWaitForTheirUplink(t *testing.T) {
	c := e2e.Installed(t)
	lost := giveUp(c)
	startApart(c, lost)
	e2e.Equal(t, "whether they take a write", c.TakesWrite(lost[0], 15*time.Second), false)
	c.Must(c.Host("cp-1").Heal())
	hasSetAsideSoon(c, lost[0], "has been replaced by")
	c.Healthy()
	c.HoldsSeed(c.Nodes()...)
}

func hasSetAsideSoon(c *e2e.Cluster, h *sandbox.Host, words ...string) {
	c.T.Helper()
	c.LogSays(h.Name, "The data has been set aside")
	c.HasSetAside(h, words...)
}

func TestWritesThatWereDroppedAllTheSameAreReported(t *testing.T) {
	c := e2e.Installed(t)
	lost := giveUp(c)
	startApart(c, lost)
	e2e.Equal(t, "whether two of three voters serve in the end", c.TakesWrite(lost[0], *e2e.Patience), true)
	c.Must(c.Host("cp-1").Heal())
	hasSetAsideSoon(c, lost[0], "were dropped")
	c.Healthy()
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 0, "the writes that it acknowledged in between were dropped", lost[0].DataDir()+"/set-aside")
}

func TestADeadNodeIsReplacedByAnotherNameAtItsAddress(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	dead := c.Host("cp-3")
	address := dead.Address()
	c.Must(errors.Join(dead.Kill(), dead.SetAddresses(e2e.Prefixes("10.77.0.99/24")...)))
	c.Says("cp-3 does not answer")
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Nodes[2] = api.Node{Name: "cp-9", Address: address} }), 0)
	h, err := c.AddHost("cp-9", address)
	c.Must(err)
	c.Must(h.Start())
	c.Healthy()
	c.HasMembers("cp-1", "cp-2", "cp-9")
	c.HoldsSeed(h)
}
