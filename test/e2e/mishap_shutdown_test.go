package e2e

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func (c *cluster) terminate(hosts ...*sandbox.Host) {
	c.t.Helper()
	for _, h := range hosts {
		p, err := h.Process()
		c.must(err)
		c.must(p.Signal(syscall.SIGTERM))
	}
}

// The load stands for a kube-apiserver that has had SIGTERM too, and is still finishing its requests.
func TestShutdownOfEverythingAtOnceCostsNoRequest(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"one node": 1, "three nodes": 3} {
		t.Run(name, func(t *testing.T) {
			c := start(t, sandbox.Options{NoKube: true, Nodes: nodes, Configure: foundOnNode})
			c.healthy()
			hosts := append(c.Nodes(), c.Client())
			c.unnoticed(func() {
				c.terminate(hosts...)
				c.logSays(sandbox.ClientHost, "The gateway stops once its clients have gone")
			})
			for _, h := range hosts {
				c.exits(h.Name, 0)
			}
		})
	}
}

func TestLeaderInALongStepStillHoldsWritesAsItStops(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	k := c.crashing()
	k.start(c.Nodes()...)
	c.must(c.Client().Start())
	c.healthy()
	leader := c.leader()
	c.unnoticed(func() {
		k.arm("pause-before-BackUp")
		c.expect(c.apply(schedule("@every 1s")), 0)
		resume := k.pausedAt("before-BackUp")
		c.terminate(leader)
		// The step outlasts the time that a leader spends on looking for a successor.
		time.Sleep(4500 * time.Millisecond)
		resume()
		c.exits(leader.Name, 0)
	})
	equal(t, "leadership was handed on by a step", strings.Contains(c.Log(leader.Name), `"Step done" step="hand leadership`), true)
}

func TestHoldOutlastsATransferThatFailsUnderSlowTiming(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, func(cfg *api.Cluster) { cfg.Etcd.Timing = api.TimingSlow })})
	k := c.crashing("pause-before-MoveLeader")
	k.start(c.Nodes()...)
	c.must(c.Client().Start())
	c.healthy()
	leader := c.leader()
	c.expect(c.apply(quota(api.GiB)), 0)
	resume := k.pausedAt("before-MoveLeader")
	successor := c.Host(strings.TrimPrefix(c.says("hand leadership to").WaitingFor, "hand leadership to "))
	// A new gateway sends the load to the leader.
	c.must(errors.Join(c.Client().Kill(), c.Client().Start(), successor.BlockInbound(2380), successor.BlockOutbound(2380)))
	c.unnoticed(func() {
		resume()
		c.logSays(leader.Name, `"Step put off" step="hand leadership`)
	})
}
