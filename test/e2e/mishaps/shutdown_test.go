package mishaps

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func terminate(c *e2e.Cluster, hosts ...*sandbox.Host) {
	c.T.Helper()
	for _, h := range hosts {
		p, err := h.Process()
		c.Must(err)
		c.Must(p.Signal(syscall.SIGTERM))
	}
}

// The load stands for a kube-apiserver that has had SIGTERM too, and is still finishing its requests.
func TestShutdownOfEverythingAtOnceCostsNoRequest(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]int{"one node": 1, "three nodes": 3} {
		t.Run(name, func(t *testing.T) {
			c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: nodes, Configure: e2e.FoundOnNode})
			c.Healthy()
			hosts := append(c.Nodes(), c.Client())
			c.Unnoticed(func() {
				terminate(c, hosts...)
				c.LogSays(sandbox.ClientHost, "The gateway stops once its clients have gone")
			})
			for _, h := range hosts {
				c.Exits(h.Name, 0)
			}
		})
	}
}

func TestLeaderInALongStepStillHoldsWritesAsItStops(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	k := c.Crashing()
	k.Start(c.Nodes()...)
	c.Must(c.Client().Start())
	c.Healthy()
	leader := c.Leader()
	c.Unnoticed(func() {
		k.Arm("pause-before-BackUp")
		c.Expect(c.Apply(e2e.Schedule("@every 1s")), 0)
		resume := k.PausedAt("before-BackUp")
		terminate(c, leader)
		// The step outlasts the time that a leader spends on looking for a successor.
		time.Sleep(4500 * time.Millisecond)
		resume()
		c.Exits(leader.Name, 0)
	})
	e2e.Equal(t, "leadership was handed on by a step", strings.Contains(c.Log(leader.Name), `"Step done" step="hand leadership`), true)
}

func TestHoldOutlastsATransferThatFailsUnderSlowTiming(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, func(cfg *api.Cluster) { cfg.Etcd.Timing = api.TimingSlow })})
	k := c.Crashing("pause-before-MoveLeader")
	k.Start(c.Nodes()...)
	c.Must(c.Client().Start())
	c.Healthy()
	leader := c.Leader()
	c.Expect(c.Apply(e2e.Quota(api.GiB)), 0)
	resume := k.PausedAt("before-MoveLeader")
	successor := c.Host(strings.TrimPrefix(c.Says("hand leadership to").WaitingFor, "hand leadership to "))
	// A new gateway sends the load to the leader.
	c.Must(errors.Join(c.Client().Kill(), c.Client().Start(), successor.BlockInbound(2380), successor.BlockOutbound(2380)))
	c.Unnoticed(func() {
		resume()
		c.LogSays(leader.Name, `"Step put off" step="hand leadership`)
	})
}
