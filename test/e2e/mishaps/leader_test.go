package mishaps

import (
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestOneFollowersFirewallDeposesNoLeader(t *testing.T) {
	// Under the slow timing, busy cores cause no election of their own.
	c := e2e.Installed(t, func(cfg *api.Cluster) { cfg.Etcd.Timing = api.TimingSlow })
	leader, follower := c.Leader(), c.Follower()
	client := c.EtcdOf(leader)
	before := c.RaftStatus(client)
	// The follower sees just what it would if the leader's process had ended: its connections are reset, and new ones refused.
	rules := fmt.Sprintf(`add table ip wall
		add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in ip saddr %[1]s tcp dport 2380 tcp flags & rst == 0 reject with tcp reset
		add chain ip wall out { type filter hook output priority 0; }; add rule ip wall out ip daddr %[1]s tcp dport 2380 reject with tcp reset`, leader.Address())
	c.Must(follower.Run(c.Ctx, sandbox.Command{Args: []string{"nft", rules}}).Err())
	c.LogSays(follower.Name, "asking for an election")
	c.Says("MemberDown")
	c.Must(follower.Run(c.Ctx, sandbox.Command{Args: []string{"nft", "delete table ip wall"}}).Err())
	c.Healthy()
	after := c.RaftStatus(client)
	e2e.Equal(t, "the leader and its term", [2]uint64{after.Leader, after.RaftTerm}, [2]uint64{before.Leader, before.RaftTerm})
}

// onDisks returns a cluster whose members each have a disk that can be slowed down.
func onDisks(t *testing.T) (*e2e.Cluster, map[string]*disk.Disk) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	disks := map[string]*disk.Disk{}
	for _, h := range c.Nodes() {
		var err error
		disks[h.Name], err = disk.Mount(c.Sandbox, h.DataDir())
		c.Must(err)
	}
	c.Must(c.Resume(c.Ctx))
	c.Healthy()
	return c, disks
}

// relieves waits until the status names the member and the cause, and another member leads.
func relieves(c *e2e.Cluster, h *sandbox.Host, cause string) {
	c.T.Helper()
	c.Until(h.Name+" has been relieved", func(s api.Status) bool {
		leader, led := s.Leader()
		return led && leader.Name != h.Name && strings.HasPrefix(s.Condition(api.ConditionDegraded).Message, h.Name+": "+cause)
	})
}

func TestLeaderWithASlowDiskLosesItsLeadershipAndItsClients(t *testing.T) {
	c, disks := onDisks(t)
	slow := c.Leader()
	id, client := e2e.Member(c.Healthy(), slow.Name).ID, c.ViaGatewayOn(slow)
	c.AnsweredBy(client, id, true)
	c.WritingOnce(client, func() {
		c.Must(disks[slow.Name].SlowDown(200 * time.Millisecond))
		relieves(c, slow, "its disk is slow")
		c.AnsweredBy(client, id, false)
	})
	c.HistoryHas("hand leadership to")
}

func TestEquallySlowDisksChangeNothing(t *testing.T) {
	c, disks := onDisks(t)
	client := c.EtcdOf(c.Follower())
	c.WritingOnce(client, func() {
		for _, d := range disks {
			c.Must(d.SlowDown(50 * time.Millisecond))
		}
		// A member judges its last twelve seconds.
		time.Sleep(16 * time.Second)
	})
	for _, h := range c.Nodes() {
		if log := c.Log(h.Name); strings.Contains(log, "pace has changed") || strings.Contains(log, "hand leadership") {
			t.Errorf("%s has acted", h.Name)
		}
	}
}

func TestLeaderWithSlowLinksLosesItsLeadership(t *testing.T) {
	c := e2e.Installed(t)
	slow := c.Leader()
	_, err := c.EtcdOf().Put(c.Ctx, "/large", string(e2e.Noise(16*api.KiB)))
	c.Must(err)
	c.WritingOnce(c.EtcdOf(c.Follower()), func() {
		// Downloads keep the queue of a narrow link filled, and so delay every packet without losing any.
		c.Must(slow.Run(c.Ctx, sandbox.Command{Args: strings.Fields("tc qdisc add dev eth0 root tbf rate 8mbit burst 3000 limit 1m")}).Err())
		for range 8 {
			client := c.EtcdOf(slow)
			go func() {
				for err := error(nil); err == nil; {
					_, err = client.Get(c.Ctx, "/large", clientv3.WithSerializable())
				}
			}()
		}
		relieves(c, slow, "its links are slow")
	})
}
