package e2e

import (
	"errors"
	"slices"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestCordonedNodesLosePowerUnnoticed(t *testing.T) {
	c := start(t, sandbox.Options{Configure: foundOnNode})
	c.healthy()
	c.unnoticed(func() {
		// Each script asks at once, and gets its turn.
		results := make(chan error)
		for _, h := range c.Nodes() {
			go func() {
				err := c.on(h.Name, "cordon", "--timeout", "2m").Err()
				if err == nil {
					err = errors.Join(h.Kill(), h.Start(), c.on(h.Name, "uncordon", "--timeout", "2m").Err())
				}
				results <- err
			}()
		}
		c.must(errors.Join(<-results, <-results, <-results))
	})
	c.healthy()

	server, err := c.Process("kube-apiserver")
	c.must(errors.Join(err, server.Kill()))
	c.expect(c.on("cp-1", "cordon"), 0, "cp-1 can be switched off")
}

func TestCordonOutlastsTheLeaderAndItsTTLLetsNoSecondNodeGo(t *testing.T) {
	c := installed(t)
	h := c.leader()
	c.expect(c.on(h.Name, "cordon", "-o", "json"), 0, `"changed": true`)
	c.expect(c.Etcdpivot(c.ctx, "cordon"), 2, "name the host")
	c.expect(c.Etcdpivot(c.ctx, "cordon", "cp-9"), 2, "no host of this cluster")
	c.expect(c.apply(quota(3*api.GiB)), 0)
	c.says("cannot be taken out of service while " + h.Name + " is cordoned")

	leader := c.leader()
	c.must(errors.Join(leader.Kill(), leader.Start()))
	status := c.until("the cordon is ready again", func(s api.Status) bool {
		return s.Cordon.Ready && member(s, leader.Name).QuotaBytes == int64(3*api.GiB)
	})
	equal(t, "whether it serves", member(status, h.Name).Serving, false)
	other := c.Nodes()[slices.IndexFunc(c.Nodes(), func(other *sandbox.Host) bool { return other.Name != h.Name })]
	c.expect(c.on(other.Name, "cordon"), 3, h.Name+" is cordoned until")
	c.expect(c.on(other.Name, "uncordon", "-o", "json"), 0, `"changed": false`)

	c.expect(c.on(h.Name, "cordon", "--ttl", "5s", "-o", "json"), 0, `"changed": false`)
	c.must(h.Kill())
	c.until("the cordon has ended", func(s api.Status) bool { return s.Cordon == nil })
	c.expect(c.on(other.Name, "cordon", "--timeout", "1s"), 3, h.Name+" does not answer")
	c.must(h.Start())
	c.expect(c.on(other.Name, "cordon", "--timeout", "2m"), 0)
	c.expect(c.on(h.Name, "uncordon", other.Name), 0)
	c.healthy()
}

func TestCordonWorksUnderNoSpace(t *testing.T) {
	c := installed(t, quota(16*api.MiB))
	c.fillWithLiveData()
	h := c.leader()
	c.expect(c.on(h.Name, "cordon", "--timeout", "2m"), 0)
	c.expect(c.on(h.Name, "uncordon"), 0)
	status := c.until("it serves again", func(s api.Status) bool { return member(s, h.Name).Serving })
	equal(t, "whether it is writable", status.Is(api.ConditionWritable), false)
}
