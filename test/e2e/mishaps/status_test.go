package mishaps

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestStatusThroughTheReplacementOfEveryNode(t *testing.T) {
	c := e2e.Installed(t)
	stale := t.TempDir()
	c.Must(os.CopyFS(stale, os.DirFS(c.Admin())))
	c.Expect(c.Apply(c.NodesNamed(4, 5, 6)), 0)
	c.Expect(c.Etcdpivot(c.Ctx, "apply", "--config", c.Edited(c.NodesNamed(4, 5, 6)), "--wait", "--timeout", "1s"), 1, "timed out")
	c.Boot(4, 5, 6)
	c.Until("the new nodes serve", func(s api.Status) bool { return s.Is(api.ConditionNodesServing) })
	if check := c.Etcdpivot(c.Ctx, "status", "--check"); check.ExitCode == 0 {
		c.HasMembers("cp-4", "cp-5", "cp-6")
	}
	c.Run("wait", "--for", "condition=UpToDate")
	c.HasMembers("cp-4", "cp-5", "cp-6")
	c.Expect(c.Etcdpivot(c.Ctx, "apply", "--config", c.Edited(c.NodesNamed(4, 5, 6)), "--wait"), 0)

	c.Until("the old nodes are revoked", func(s api.Status) bool { return len(s.Hosts) == 3 })
	c.Expect(c.Etcdpivot(c.Ctx, "status", "--check", "--assets", stale), 0, "3 of 3 voters serve")
	c.Must(errors.Join(c.Host("cp-4").Kill(), c.Host("cp-5").Kill(), c.Host("cp-6").Kill()))
	c.Expect(c.Etcdpivot(c.Ctx, "status", "--assets", stale), 1, "only removed hosts", "cp-4")
}

// neverDegraded watches the status from every node while do runs.
func neverDegraded(c *e2e.Cluster, do func()) {
	c.T.Helper()
	ctx, stop := context.WithCancel(c.Ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() {
		for ctx.Err() == nil {
			if s, err := c.Status(ctx); err == nil && s.Is(api.ConditionDegraded) {
				c.T.Errorf("during planned work: %+v", s.Condition(api.ConditionDegraded))
				return
			}
		}
	})
	do()
}

func TestPlannedWorkIsNoDegradation(t *testing.T) {
	c := e2e.Installed(t)
	neverDegraded(c, func() {
		c.Expect(c.Apply(e2e.Quota(api.GiB)), 0)
		c.Run("wait", "--for", "condition=UpToDate")
		c.Run("defrag")
	})
}

func TestNetworkFaultsAreNamed(t *testing.T) {
	c := e2e.Installed(t)
	h := c.Leader()
	c.Must(h.BlockInbound(2379))
	c.Until("the port is named", func(s api.Status) bool {
		return s.Is(api.ConditionDegraded) && strings.Contains(s.Condition(api.ConditionDegraded).Message, fmt.Sprintf("client port of %s at %s:2379", h.Name, h.Address()))
	})
	c.Must(h.Heal())
	c.Healthy()

	h = c.Follower()
	rules := `add table ip link; add chain ip link in { type filter hook input priority 0; }; add rule ip link in iifname eth0 meta length > 1400 drop`
	c.Must(h.Run(c.Ctx, sandbox.Command{Args: []string{"nft", rules}}).Err())
	c.Expect(c.Etcdpivot(c.Ctx, "doctor"), 1, "port of "+h.Name, "small packets pass and large ones do not", "MTU")
	for _, node := range c.Nodes() {
		if log := c.Log(node.Name); strings.Contains(log, `result="Refused"`) {
			t.Errorf("the audit trail of %s takes a check of the link for a stranger:\n%s", node.Name, log)
		}
	}
}
