package fleet

import (
	"errors"
	"slices"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestCordonedNodesLosePowerUnnoticed(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.FoundOnNode})
	c.Healthy()
	c.Unnoticed(func() {
		// Each script asks at once, and gets its turn.
		results := make(chan error)
		for _, h := range c.Nodes() {
			go func() {
				err := c.On(h.Name, "cordon", "--timeout", "2m").Err()
				if err == nil {
					err = errors.Join(h.Kill(), h.Start(), c.On(h.Name, "uncordon", "--timeout", "2m").Err())
				}
				results <- err
			}()
		}
		c.Must(errors.Join(<-results, <-results, <-results))
	})
	c.Healthy()

	server, err := c.Process("kube-apiserver")
	c.Must(errors.Join(err, server.Kill()))
	c.Expect(c.On("cp-1", "cordon"), 0, "cp-1 can be switched off")
}

func TestCordonOutlastsTheLeaderAndItsTTLLetsNoSecondNodeGo(t *testing.T) {
	c := e2e.Installed(t)
	h := c.Leader()
	c.Expect(c.On(h.Name, "cordon", "-o", "json"), 0, `"changed": true`)
	c.Expect(c.Etcdpivot(c.Ctx, "cordon"), 2, "name the host")
	c.Expect(c.Etcdpivot(c.Ctx, "cordon", "cp-9"), 2, "no host of this cluster")
	c.Expect(c.Apply(e2e.Quota(3*api.GiB)), 0)
	c.Says("cannot be taken out of service while " + h.Name + " is cordoned")

	leader := c.Leader()
	c.Must(errors.Join(leader.Kill(), leader.Start()))
	status := c.Until("the cordon is ready again", func(s api.Status) bool {
		return s.Cordon.Ready && e2e.Member(s, leader.Name).QuotaBytes == int64(3*api.GiB)
	})
	e2e.Equal(t, "whether it serves", e2e.Member(status, h.Name).Serving, false)
	other := c.Nodes()[slices.IndexFunc(c.Nodes(), func(other *sandbox.Host) bool { return other.Name != h.Name })]
	c.Expect(c.On(other.Name, "cordon"), 3, h.Name+" is cordoned until")
	c.Expect(c.On(other.Name, "uncordon", "-o", "json"), 0, `"changed": false`)

	c.Expect(c.On(h.Name, "cordon", "--ttl", "5s", "-o", "json"), 0, `"changed": false`)
	c.Must(h.Kill())
	c.Until("the cordon has ended", func(s api.Status) bool { return s.Cordon == nil })
	c.Expect(c.On(other.Name, "cordon", "--timeout", "1s"), 3, h.Name+" does not answer")
	c.Must(h.Start())
	c.Expect(c.On(other.Name, "cordon", "--timeout", "2m"), 0)
	c.Expect(c.On(h.Name, "uncordon", other.Name), 0)
	c.Healthy()
}

func TestCordonWorksUnderNoSpace(t *testing.T) {
	c := e2e.Installed(t, e2e.Quota(16*api.MiB))
	c.FillWithLiveData()
	h := c.Leader()
	c.Expect(c.On(h.Name, "cordon", "--timeout", "2m"), 0)
	c.Expect(c.On(h.Name, "uncordon"), 0)
	status := c.Until("it serves again", func(s api.Status) bool { return e2e.Member(s, h.Name).Serving })
	e2e.Equal(t, "whether it is writable", status.Is(api.ConditionWritable), false)
}
