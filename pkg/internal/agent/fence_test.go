package agent_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/wire"
)

// The simulator has its own model of these guards, so it would not miss the real ones.

func TestStepOfAnotherTermOrClusterIsRefused(t *testing.T) {
	c := install(t)
	o, err := c.Observe(c.ctx)
	must(t, err)
	sender := wire.NewClient(open(t, c.out.Host("cp-1")).Credentials(), c.cfg.Ports.Agent, func() pki.Editions { return nil })
	defer sender.Close()
	to := sender.To("cp-2", c.cfg.Nodes[1].Address)
	deposed, foreign, newer := o.Fence(), o.Fence(), o.Stamp(o.Desired)
	deposed.Term--
	foreign.Cluster.ID++
	for name, fence := range map[string]plan.Fence{"a deposed leader": deposed, "another cluster": foreign} {
		if err := wire.Hold.Send(c.ctx, to, wire.Fenced[bool]{Fence: fence}); !fail.Stale.Is(err) {
			t.Errorf("a step of %s: %v", name, err)
		}
		if _, err := wire.Share.Call(c.ctx, to, wire.Fenced[plan.Desired]{Fence: fence, Value: newer}); !fail.Stale.Is(err) {
			t.Errorf("a config of %s: %v", name, err)
		}
	}
	// An election since the observation would only have raised the term.
	current := o.Fence()
	current.Term += 100
	must(t, wire.Hold.Send(c.ctx, to, wire.Fenced[bool]{Fence: current}))
}

func TestChangeThatOnlyOneHostStoresIsNotConfirmed(t *testing.T) {
	c := install(t)
	for _, node := range c.cfg.Nodes[1:] {
		// Not even root can rename a file over a directory.
		file := string(c.out.Host(node.Name).DesiredFile())
		must(t, errors.Join(os.Remove(file), os.Mkdir(file, 0o700)))
	}
	c.cfg.Storage.Quota = api.GiB
	if _, err := c.Change(c.ctx, plan.Change{Config: c.cfg}); !strings.Contains(fmt.Sprint(err), "only 1 of the 2 hosts needed confirmed it") {
		t.Errorf("got %v", err)
	}
}
