package e2e

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// takesWrite reports whether the host acknowledges a write from a client on the host itself within that time.
func (c *cluster) takesWrite(h *sandbox.Host, within time.Duration) bool {
	ctx, cancel := context.WithTimeout(c.ctx, within)
	defer cancel()
	pki := h.Assets() + "/pki/"
	return h.Run(ctx, sandbox.Command{Args: []string{
		etcdctl, "put", "/apart", "written", "--dial-timeout=2m", "--command-timeout=2m", "--endpoints", api.URL(h.Address(), 2379),
		"--cacert", pki + "ca.crt", "--cert", pki + "apiserver-client.crt", "--key", pki + "apiserver-client.key",
	}}).ExitCode == 0
}

func TestAReinstalledFounderWaitsForALateNetwork(t *testing.T) {
	c := installed(t)
	c.seed()
	before, h := c.healthy(), c.Host("cp-1")
	c.destroy(h)
	c.must(errors.Join(h.Partition(), h.Start()))
	equal(t, "whether it takes a write alone", c.takesWrite(h, 6*time.Second), false)
	c.must(h.Heal())
	c.rejoins(h, before)
	c.holdsSeed(h)
	equal(t, "what it has set aside", len(c.setAside(h)), 0)
}

func TestAFounderThatWaitedInVainYieldsToTheRealCluster(t *testing.T) {
	c := installed(t)
	c.seed()
	before, h := c.healthy(), c.Host("cp-1")
	c.destroy(h)
	c.must(errors.Join(h.Partition(), h.Start()))
	equal(t, "whether it starts without the others in the end", c.takesWrite(h, *patience), true)
	c.must(h.Heal())
	c.rejoins(h, before)
	c.holdsSeed(h)
	equal(t, "the write to the second cluster", c.has(h, "/apart"), false)
	c.hasSetAside(h, "has yielded")
	c.expect(c.Etcdpivot(c.ctx, "status"), 0, "has yielded to it with any writes that it took", "set-aside")
}

func TestAWipedBootstrapHostFoundsNoSecondCluster(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: onlyReplicas})
	token, _ := c.token("--uses", "3")
	c.must(c.Resume(c.ctx))
	for i := range 3 {
		h := c.machine(i)
		c.must(errors.Join(c.join(h, token).Err(), h.Start()))
	}
	c.exits(api.BootstrapName, 0)
	c.destroy(c.Bootstrap())
	c.must(c.Bootstrap().Start())
	c.exits(api.BootstrapName, 3)
	c.logSays(api.BootstrapName, "founds no second one")
	late := c.machine(3)
	if result := c.join(late, token, "--timeout", "3s"); result.ExitCode == 0 {
		t.Errorf("a token that is used up gives %+v", result)
	}
	if _, err := os.Stat(c.Bootstrap().DataDir() + "/member"); err == nil {
		t.Error("the bootstrap host has a member's data")
	}
}

// giveUp cuts the power of cp-2 and cp-3, and recovers the cluster on cp-1.
func (c *cluster) giveUp() (lost []*sandbox.Host) {
	c.t.Helper()
	c.seed()
	c.holdsSeed(c.Nodes()...)
	lost = c.Nodes()[1:]
	c.must(errors.Join(lost[0].Kill(), lost[1].Kill()))
	c.says("no quorum")
	c.run("recover", "--lost", "cp-2,cp-3", "--yes")
	return lost
}

// startApart starts the hosts so that they reach each other, and not cp-1.
func (c *cluster) startApart(hosts []*sandbox.Host, env ...string) {
	c.t.Helper()
	c.must(c.Host("cp-1").Partition())
	for _, h := range hosts {
		c.startWith(h, env...)
	}
}

func TestHostsThatWereGivenUpWaitForTheirUplink(t *testing.T) {
	c := installed(t)
	lost := c.giveUp()
	c.startApart(lost)
	equal(t, "whether they take a write", c.takesWrite(lost[0], 15*time.Second), false)
	c.must(c.Host("cp-1").Heal())
	c.hasSetAsideSoon(lost[0], "has been replaced by")
	c.healthy()
	c.holdsSeed(c.Nodes()...)
}

func (c *cluster) hasSetAsideSoon(h *sandbox.Host, words ...string) {
	c.t.Helper()
	c.logSays(h.Name, "The data has been set aside")
	c.hasSetAside(h, words...)
}

func TestWritesThatWereDroppedAllTheSameAreReported(t *testing.T) {
	c := installed(t)
	lost := c.giveUp()
	c.startApart(lost)
	equal(t, "whether two of three voters serve in the end", c.takesWrite(lost[0], *patience), true)
	c.must(c.Host("cp-1").Heal())
	c.hasSetAsideSoon(lost[0], "were dropped")
	c.healthy()
	c.expect(c.Etcdpivot(c.ctx, "status"), 0, "the writes that it acknowledged in between were dropped", lost[0].DataDir()+"/set-aside")
}

func TestADeadNodeIsReplacedByAnotherNameAtItsAddress(t *testing.T) {
	c := installed(t)
	c.seed()
	dead := c.Host("cp-3")
	address := dead.Address()
	c.must(errors.Join(dead.Kill(), dead.SetAddresses(prefixes("10.77.0.99/24")...)))
	c.says("cp-3 does not answer")
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Nodes[2] = api.Node{Name: "cp-9", Address: address} }), 0)
	h, err := c.AddHost("cp-9", address)
	c.must(err)
	c.must(h.Start())
	c.healthy()
	c.hasMembers("cp-1", "cp-2", "cp-9")
	c.holdsSeed(h)
}
