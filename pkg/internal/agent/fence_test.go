package agent_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// The simulator has its own model of these guards, so it would not miss the real ones.

func TestStepOfAnotherTermOrClusterIsRefused(t *testing.T) {
	c := install(t)
	o, err := c.Observe(c.ctx)
	must(t, err)
	sender := agentapi.NewClient(open(t, c.out.Host("cp-1")).Credentials(), c.cfg.Ports.Agent, pki.AnyHost)
	defer sender.Close()
	to := sender.To("cp-2", c.cfg.Nodes[1].Address)
	deposed, foreign, newer := o.Fence(), o.Fence(), o.NextVersion(o.State)
	deposed.Term--
	foreign.Cluster.ID++
	for name, fence := range map[string]state.Fence{"a deposed leader": deposed, "another cluster": foreign} {
		if err := agentapi.Hold.Send(c.ctx, to, state.HoldRequest{Fenced: state.Fenced[bool]{Fence: fence}}); !fail.Stale.Is(err) {
			t.Errorf("a step of %s: %v", name, err)
		}
		if _, err := agentapi.ShareState.Call(c.ctx, to, state.Fenced[state.ClusterState]{Fence: fence, Value: newer}); !fail.Stale.Is(err) {
			t.Errorf("a config of %s: %v", name, err)
		}
	}
	// An election since the observation would only have raised the term.
	current := o.Fence()
	current.Term += 100
	must(t, agentapi.Hold.Send(c.ctx, to, state.HoldRequest{Fenced: state.Fenced[bool]{Fence: current}}))
}

func TestChangeThatOnlyOneHostStoresIsNotConfirmed(t *testing.T) {
	c := install(t)
	c.breakDisks(c.cfg.Nodes[1:])
	c.cfg.Storage.Quota = api.GiB
	// The second try finds the change on the one host, which is no more of a confirmation.
	for try := range 2 {
		if _, err := c.Change(c.ctx, change.Of(change.Configure{Cluster: *c.cfg})); !strings.Contains(fmt.Sprint(err), "only 1 of the 2 hosts needed confirmed it") {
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
	if _, err := c.Change(c.ctx, change.Of(change.Defrag{})); !strings.Contains(fmt.Sprint(err), "only 0 of the 2") {
		t.Fatalf("got %v", err)
	}
	mend()
	amended, err := c.Change(c.ctx, change.Of(change.Defrag{}))
	must(t, err)
	if d := amended.State; d.Term == before.Term && d.Version <= before.State.Version+1 {
		t.Errorf("version %d follows %d and a failed write", d.Version, before.State.Version)
	}
}

// breakDisks keeps the nodes from storing a config: not even root can rename a file over a directory.
func (c installed) breakDisks(nodes []api.Node) (mend func()) {
	each := func(do func(file string) error) {
		for _, node := range nodes {
			must(c.t, do(string(c.out.Host(node.Name).StateFile())))
		}
	}
	each(func(file string) error { return errors.Join(os.Remove(file), os.Mkdir(file, 0o700)) })
	return func() { each(os.Remove) }
}
