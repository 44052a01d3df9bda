package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/disk"
)

func TestOneFollowersFirewallDeposesNoLeader(t *testing.T) {
	// Under the slow timing, busy cores cause no election of their own.
	c := installed(t, func(cfg *api.Cluster) { cfg.Etcd.Timing = api.TimingSlow })
	leader, follower := c.leader(), c.follower()
	client := c.etcd(leader)
	before := c.raftStatus(client)
	// The follower sees just what it would if the leader's process had ended: its connections are reset, and new ones refused.
	rules := fmt.Sprintf(`add table ip wall
		add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in ip saddr %[1]s tcp dport 2380 tcp flags & rst == 0 reject with tcp reset
		add chain ip wall out { type filter hook output priority 0; }; add rule ip wall out ip daddr %[1]s tcp dport 2380 reject with tcp reset`, leader.Address())
	c.must(follower.Run(c.ctx, sandbox.Command{Args: []string{"nft", rules}}).Err())
	c.logSays(follower.Name, "asking for an election")
	c.says("MemberDown")
	c.must(follower.Run(c.ctx, sandbox.Command{Args: []string{"nft", "delete table ip wall"}}).Err())
	c.healthy()
	after := c.raftStatus(client)
	equal(t, "the leader and its term", [2]uint64{after.Leader, after.RaftTerm}, [2]uint64{before.Leader, before.RaftTerm})
}

// onDisks returns a cluster whose members each have a disk that can be slowed down.
func onDisks(t *testing.T) (*cluster, map[string]*disk.Disk) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	disks := map[string]*disk.Disk{}
	for _, h := range c.Nodes() {
		var err error
		disks[h.Name], err = disk.Mount(c.Sandbox, h.DataDir())
		c.must(err)
	}
	c.must(c.Resume(c.ctx))
	c.healthy()
	return c, disks
}

// relieves waits until the status names the member and the cause, and another member leads.
func (c *cluster) relieves(h *sandbox.Host, cause string) {
	c.t.Helper()
	c.until(h.Name+" has been relieved", func(s api.Status) bool {
		leader, led := s.Leader()
		return led && leader.Name != h.Name && strings.HasPrefix(s.Condition(api.ConditionDegraded).Message, h.Name+": "+cause)
	})
}

func TestLeaderWithASlowDiskLosesItsLeadershipAndItsClients(t *testing.T) {
	c, disks := onDisks(t)
	slow := c.leader()
	id, client := member(c.healthy(), slow.Name).ID, c.viaGatewayOn(slow)
	c.answeredBy(client, id, true)
	c.writingOnce(client, func() {
		c.must(disks[slow.Name].SlowDown(200 * time.Millisecond))
		c.relieves(slow, "its disk is slow")
		c.answeredBy(client, id, false)
	})
	c.historyHas("hand leadership to")
}

func TestEquallySlowDisksChangeNothing(t *testing.T) {
	c, disks := onDisks(t)
	client := c.etcd(c.follower())
	c.writingOnce(client, func() {
		for _, d := range disks {
			c.must(d.SlowDown(50 * time.Millisecond))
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
	c := installed(t)
	slow := c.leader()
	_, err := c.etcd().Put(c.ctx, "/large", string(noise(16*api.KiB)))
	c.must(err)
	c.writingOnce(c.etcd(c.follower()), func() {
		// Downloads keep the queue of a narrow link filled, and so delay every packet without losing any.
		c.must(slow.Run(c.ctx, sandbox.Command{Args: strings.Fields("tc qdisc add dev eth0 root tbf rate 8mbit burst 3000 limit 1m")}).Err())
		for range 8 {
			client := c.etcd(slow)
			go func() {
				for err := error(nil); err == nil; {
					_, err = client.Get(c.ctx, "/large", clientv3.WithSerializable())
				}
			}()
		}
		c.relieves(slow, "its links are slow")
	})
}
