package fleet

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestLeaveWithATimeoutOutlastsTheRestartsOfANewRoot(t *testing.T) {
	c := e2e.Installed(t, e2e.WithReplicas)
	c.Run("certs", "rotate", "--root", "--yes")
	c.Expect(c.Etcdpivot(c.Ctx, "leave", "cp-3", "--timeout", "5m"), 0, "cp-3 has left")
	// The new root has cut the sandbox's own etcdctl off.
	c.Until("two members are left", func(s api.Status) bool { return len(s.Members) == 2 })
}

func TestLeaveWaitsForACordonOnlyUntilItsTimeout(t *testing.T) {
	c := e2e.Installed(t, e2e.WithReplicas)
	c.Run("cordon", "cp-2", "--timeout", "2m", "--ttl", "30s")
	c.Expect(c.Etcdpivot(c.Ctx, "leave", "cp-3", "--timeout", "2s"), 3, "nothing was changed", "cp-2 is cordoned")
	c.Expect(c.Etcdpivot(c.Ctx, "leave", "cp-3", "--timeout", "5m"), 0, "Waiting: ", "cp-2 is cordoned", "cp-3 has left")
}

func TestAChangeWithATimeoutOutlastsAnElectionButNotALostQuorum(t *testing.T) {
	c := e2e.Installed(t)
	keep := func(n uint16) string { return c.Edited(func(cfg *api.Cluster) { cfg.Backup.Keep = n }) }
	first, leader := keep(7), c.Leader()
	c.Must(leader.Kill())
	c.Expect(c.Etcdpivot(c.Ctx, "apply", "--config", first, "--timeout", "5m"), 0)

	second := keep(8)
	c.Must(c.NodesBut(leader)[0].Kill())
	c.Says("no quorum")
	c.Expect(c.Etcdpivot(c.Ctx, "apply", "--config", second, "--timeout", "1h"), 3, "nothing was changed", "no quorum")
}

func TestUncordonReturnsOnlyWhenTheMemberServes(t *testing.T) {
	c := e2e.Installed(t)
	h := c.Host("cp-2")
	c.Run("cordon", h.Name, "--timeout", "2m")
	c.Must(h.Kill())
	c.Expect(c.Etcdpivot(c.Ctx, "uncordon", h.Name, "--timeout", "2s"), 1, "cp-2 is not cordoned", "cp-2 does not answer")
	c.Until("the lock is free", func(s api.Status) bool { return s.Cordon == nil })

	// A second run has no lock to give back, and waits all the same.
	result := make(chan sandbox.Result)
	go func() { result <- c.Etcdpivot(c.Ctx, "uncordon", h.Name, "--timeout", "2m") }()
	c.Must(h.Start())
	c.Expect(<-result, 0)
	status := c.Until("a status is read", func(api.Status) bool { return true })
	e2e.Equal(t, "whether it serves", e2e.Member(status, h.Name).Serving, true)
}
