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
		if err := wire.Hold.Send(c.ctx, to, wire.HoldRequest{Fenced: wire.Fenced[bool]{Fence: fence}}); !fail.Stale.Is(err) {
			t.Errorf("a step of %s: %v", name, err)
		}
		if _, err := wire.Share.Call(c.ctx, to, wire.Fenced[plan.Desired]{Fence: fence, Value: newer}); !fail.Stale.Is(err) {
			t.Errorf("a config of %s: %v", name, err)
		}
	}
	// An election since the observation would only have raised the term.
	current := o.Fence()
	current.Term += 100
	must(t, wire.Hold.Send(c.ctx, to, wire.HoldRequest{Fenced: wire.Fenced[bool]{Fence: current}}))
}

func TestChangeThatOnlyOneHostStoresIsNotConfirmed(t *testing.T) {
	c := install(t)
	c.breakDisks(c.cfg.Nodes[1:])
	c.cfg.Storage.Quota = api.GiB
	// The second try finds the change on the one host, which is no more of a confirmation.
	for try := range 2 {
		if _, err := c.Change(c.ctx, plan.Change{Config: c.cfg}); !strings.Contains(fmt.Sprint(err), "only 1 of the 2 hosts needed confirmed it") {
			t.Errorf("try %d: got %v", try, err)
		}
	}
}

// A write that timed out may still land, so the next must not bear its stamp.
func TestFailedChangeUsesUpItsVersion(t *testing.T) {
	c := install(t)
	before, err := c.Observe(c.ctx)
	must(t, err)
	mend := c.breakDisks(c.cfg.Nodes)
	if _, err := c.Change(c.ctx, plan.Change{Defrag: true}); !strings.Contains(fmt.Sprint(err), "only 0 of the 2") {
		t.Fatalf("got %v", err)
	}
	mend()
	amended, err := c.Change(c.ctx, plan.Change{Defrag: true})
	must(t, err)
	if d := amended.Desired; d.Term == before.Term && d.Version <= before.Desired.Version+1 {
		t.Errorf("version %d follows %d and a failed write", d.Version, before.Desired.Version)
	}
}

// breakDisks keeps the nodes from storing a config: not even root can rename a file over a directory.
func (c installed) breakDisks(nodes []api.Node) (mend func()) {
	each := func(do func(file string) error) {
		for _, node := range nodes {
			must(c.t, do(string(c.out.Host(node.Name).DesiredFile())))
		}
	}
	each(func(file string) error { return errors.Join(os.Remove(file), os.Mkdir(file, 0o700)) })
	return func() { each(os.Remove) }
}
