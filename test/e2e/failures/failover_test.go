package failures

import (
	"errors"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestWritesOutliveTheirLeader(t *testing.T) {
	c := e2e.Installed(t)
	for _, kind := range []struct {
		fail, mend func(*sandbox.Host) error
	}{
		{func(h *sandbox.Host) error { return h.KillMember(c.Ctx) }, (*sandbox.Host).Heal},
		{(*sandbox.Host).Kill, func(h *sandbox.Host) error { return h.Start() }},
		{(*sandbox.Host).Freeze, (*sandbox.Host).Heal},
	} {
		leader, follower := c.Leader(), c.Follower()
		c.WritingOnce(c.EtcdOf(follower), func() { c.Must(kind.fail(leader)) })
		c.Must(kind.mend(leader))
		c.Healthy()
	}
	if logs := c.Log("cp-1") + c.Log("cp-2") + c.Log("cp-3"); !e2e.ContainsAll(logs, "asking for an election") {
		t.Error("no follower has noticed the end of a leader's process")
	}
}

// etcd removes a peer under a lock that raft needs, and waits there for its last write to that peer.
func TestRemovingAVanishedMemberKeepsTheLeader(t *testing.T) {
	c := e2e.Installed(t)
	// etcd refuses a removal until the voters have been connected for this long, and the blocked write would be over by then.
	time.Sleep(etcdserver.HealthInterval)
	leader, vanished := c.Leader(), c.Follower()
	id, client := e2e.Member(c.Healthy(), vanished.Name).ID, c.EtcdOf(leader)
	leadersSeen := func() (seen float64) {
		for _, h := range c.Nodes() {
			if h.Name != vanished.Name {
				seen += c.Metric(h, "etcd_server_leader_changes_seen_total")
			}
		}
		return seen
	}
	before := leadersSeen()
	c.Must(vanished.Partition())
	for range 6 {
		_, err := client.Put(c.Ctx, "/more-than-a-socket-holds", strings.Repeat("x", 1<<20))
		c.Must(err)
	}
	_, err := client.MemberRemove(c.Ctx, uint64(id))
	c.Must(err)
	c.Put("/afterwards")
	e2e.Equal(t, "changes of leader that the others have seen", leadersSeen(), before)
}

// The first copy waits in a socket, and the old leader forwards it once it has learnt of its successor.
func TestAnOldLeadersLateProposalBringsNoKeyBack(t *testing.T) {
	c := e2e.Installed(t)
	// The kernel decides whether the copy outlives its connection, so the story is told until it has arrived.
	for arrived := false; !arrived; {
		leader, client := c.Leader(), c.EtcdOf(c.Follower())
		_, err := client.Put(c.Ctx, "/other", "")
		c.Must(errors.Join(err, leader.Partition()))
		created, err := client.Txn(c.Ctx).If(clientv3.Compare(clientv3.ModRevision("/pod"), "=", 0)).Then(clientv3.OpPut("/pod", "")).Commit()
		c.Must(err)
		deleted, err := client.Delete(c.Ctx, "/pod")
		c.Must(err)
		e2e.Equal(t, "created and deleted", created.Succeeded && deleted.Deleted == 1, true)

		before := c.RaftStatus(client)
		c.Must(leader.Heal())
		c.Healthy()
		// After a read it knows its successor. Its write then leaves through the same socket, behind the old one.
		former := c.EtcdOf(leader)
		_, err = former.Get(c.Ctx, "/other")
		c.Must(err)
		_, err = former.Put(c.Ctx, "/other", "")
		c.Must(err)
		found, err := client.Get(c.Ctx, "/pod")
		c.Must(err)
		e2e.Equal(t, "keys that have come back", found.Count, 0)
		// An entry that changed nothing is the copy, unless it is a new leader's first.
		after := c.RaftStatus(client)
		arrived = after.RaftTerm == before.RaftTerm && int64(after.RaftAppliedIndex-before.RaftAppliedIndex) > after.Header.Revision-before.Header.Revision
		t.Log("The late copy has arrived:", arrived)
	}
}

func TestClientsComeHome(t *testing.T) {
	c := e2e.Installed(t)
	home := c.Follower()
	id, client := e2e.Member(c.Healthy(), home.Name).ID, c.ViaGatewayOn(home)
	c.AnsweredBy(client, id, true)
	events := client.Watch(clientv3.WithRequireLeader(c.Ctx), "/last", clientv3.WithCreatedNotify())
	<-events
	c.WritingOnce(client, func() {
		c.Stop(home)
		c.AnsweredBy(client, id, false)
		c.Must(home.Start())
		c.AnsweredBy(client, id, true)
	})
	c.Put("/last")
	e2e.Equal(t, "events of the watch", len((<-events).Events), 1)

	c.Until("both gateways are listed", func(s api.Status) bool {
		return len(s.Gateways) == 2 && s.Gateways[1] == api.GatewayStatus{Host: home.Name, Address: home.Address(), Version: s.Hosts[0].Version}
	})
}
