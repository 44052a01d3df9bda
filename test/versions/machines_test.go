//go:build versions

package versions

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func TestMachinesComeAndGoOnceEveryHostUnderstandsIt(t *testing.T) {
	c := install(t, first)
	withReplicas := func(cfg *api.Cluster) { cfg.Replicas = 3 }
	refused := func(hosts string) {
		t.Helper()
		want := "the etcdpivot on " + hosts + " does not"
		c.expect(c.apply(current, withReplicas), 3, want)
		for _, args := range [][]string{{"cordon", "cp-1"}, {"leave", "cp-1"}, {"token", "create", "--out", c.Path("token")}} {
			c.expect(c.try(current, c.Client(), args...), 3, want)
		}
	}
	refused("cp-1, cp-2, cp-3")
	c.switchTo(current, c.Host("cp-1"), c.Host("cp-2"))
	refused("cp-3")
	c.switchTo(current, c.Host("cp-3"))

	c.must(c.apply(current, withReplicas).Err())
	c.run(current, "token", "create", "--out", c.Path("token"))
	h := c.addHost(4)
	c.must(c.try(current, h, "join", "--token", c.Path("token"), "--name", h.Name, "--out", h.Assets()).Err())
	c.start(current, h)
	c.run(current, "leave", "cp-3")
	c.healthy()

	// The first release's command keeps the node that joined, and its gateway forwards to it.
	c.must(c.apply(first, keep(9)).Err())
	if cfg := c.config(current); cfg.Replicas != 3 || len(cfg.Nodes) != 3 {
		t.Errorf("the config is %+v", cfg)
	}
	c.run(current, "cordon", "cp-1", "--timeout", "1m")
	c.stop(c.Host("cp-2"))
	c.put("through cp-4")
}
