package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestStatusThroughTheReplacementOfEveryNode(t *testing.T) {
	c := installed(t)
	stale := t.TempDir()
	c.must(os.CopyFS(stale, os.DirFS(c.Admin())))
	c.expect(c.apply(c.nodes(4, 5, 6)), 0)
	c.expect(c.Etcdpivot(c.ctx, "apply", "--config", c.edited(c.nodes(4, 5, 6)), "--wait", "--timeout", "1s"), 1, "timed out")
	c.boot(4, 5, 6)
	c.until("the new nodes serve", func(s api.Status) bool { return s.Is(api.ConditionNodesServing) })
	if check := c.Etcdpivot(c.ctx, "status", "--check"); check.ExitCode == 0 {
		c.hasMembers("cp-4", "cp-5", "cp-6")
	}
	c.run("wait", "--for", "condition=UpToDate")
	c.hasMembers("cp-4", "cp-5", "cp-6")
	c.expect(c.Etcdpivot(c.ctx, "apply", "--config", c.edited(c.nodes(4, 5, 6)), "--wait"), 0)

	c.until("the old nodes are revoked", func(s api.Status) bool { return len(s.Hosts) == 3 })
	c.expect(c.Etcdpivot(c.ctx, "status", "--check", "--assets", stale), 0, "3 of 3 voters serve")
	c.must(errors.Join(c.Host("cp-4").Kill(), c.Host("cp-5").Kill(), c.Host("cp-6").Kill()))
	c.expect(c.Etcdpivot(c.ctx, "status", "--assets", stale), 1, "only removed hosts", "cp-4")
}

// neverDegraded watches the status from every node while do runs.
func (c *cluster) neverDegraded(do func()) {
	c.t.Helper()
	ctx, stop := context.WithCancel(c.ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() {
		for ctx.Err() == nil {
			if s, err := c.Status(ctx); err == nil && s.Is(api.ConditionDegraded) {
				c.t.Errorf("during planned work: %+v", s.Condition(api.ConditionDegraded))
				return
			}
		}
	})
	do()
}

func TestPlannedWorkIsNoDegradation(t *testing.T) {
	c := installed(t)
	c.neverDegraded(func() {
		c.expect(c.apply(quota(api.GiB)), 0)
		c.run("wait", "--for", "condition=UpToDate")
		c.run("defrag")
	})
}

func TestNetworkFaultsAreNamed(t *testing.T) {
	c := installed(t)
	h := c.leader()
	c.must(h.BlockInbound(2379))
	c.until("the port is named", func(s api.Status) bool {
		return s.Is(api.ConditionDegraded) && strings.Contains(s.Condition(api.ConditionDegraded).Message, fmt.Sprintf("client port of %s at %s:2379", h.Name, h.Address()))
	})
	c.must(h.Heal())
	c.healthy()

	h = c.follower()
	rules := `add table ip link; add chain ip link in { type filter hook input priority 0; }; add rule ip link in iifname eth0 meta length > 1400 drop`
	c.must(h.Run(c.ctx, sandbox.Command{Args: []string{"nft", rules}}).Err())
	c.expect(c.Etcdpivot(c.ctx, "doctor"), 1, "port of "+h.Name, "small packets pass and large ones do not", "MTU")
	for _, node := range c.Nodes() {
		if log := c.Log(node.Name); strings.Contains(log, `result="Refused"`) {
			t.Errorf("the audit trail of %s takes a check of the link for a stranger:\n%s", node.Name, log)
		}
	}
}
