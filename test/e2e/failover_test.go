package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// writingOnce has eight clients write new keys during disrupt. It fails if a write fails, or is applied twice.
func (c *cluster) writingOnce(client *clientv3.Client, disrupt func()) {
	c.t.Helper()
	prefix, errs := c.t.TempDir(), make([]error, 8)
	var written atomic.Int64
	var stop atomic.Bool
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop.Store(true)
	for i := range errs {
		writing.Go(func() {
			for n := 0; !stop.Load() && errs[i] == nil; n++ {
				if _, errs[i] = client.Put(c.ctx, fmt.Sprint(prefix, i, "-", n), "value"); errs[i] != nil {
					stop.Store(true)
				}
				written.Add(1)
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	awaitWrites := func() {
		for goal := written.Load() + 50; written.Load() < goal && !stop.Load(); {
			time.Sleep(10 * time.Millisecond)
		}
	}
	awaitWrites()
	disrupt()
	awaitWrites()
	stop.Store(true)
	writing.Wait()
	c.must(errors.Join(errs...))
	stored, err := client.Get(c.ctx, prefix, clientv3.WithPrefix())
	c.must(err)
	var applied int64
	for _, kv := range stored.Kvs {
		applied += kv.Version
	}
	equal(c.t, "keys, and writes applied", [2]int64{stored.Count, applied}, [2]int64{written.Load(), written.Load()})
}

func (c *cluster) raftStatus(client *clientv3.Client) *clientv3.StatusResponse {
	c.t.Helper()
	status, err := client.Status(c.ctx, client.Endpoints()[0])
	c.must(err)
	return status
}

func TestWritesOutliveTheirLeader(t *testing.T) {
	c := installed(t)
	for _, kind := range []struct {
		fail, mend func(*sandbox.Host) error
	}{
		{func(h *sandbox.Host) error { return h.KillMember(c.ctx) }, (*sandbox.Host).Heal},
		{(*sandbox.Host).Kill, func(h *sandbox.Host) error { return h.Start() }},
		{(*sandbox.Host).Freeze, (*sandbox.Host).Heal},
	} {
		leader, follower := c.leader(), c.follower()
		c.writingOnce(c.etcd(follower), func() { c.must(kind.fail(leader)) })
		c.must(kind.mend(leader))
		c.healthy()
	}
	if logs := c.Log("cp-1") + c.Log("cp-2") + c.Log("cp-3"); !containsAll(logs, "asking for an election") {
		t.Error("no follower has noticed the end of a leader's process")
	}
}

// etcd removes a peer under a lock that raft needs, and waits there for its last write to that peer.
func TestRemovingAVanishedMemberKeepsTheLeader(t *testing.T) {
	c := installed(t)
	// etcd refuses a removal until the voters have been connected for this long, and the blocked write would be over by then.
	time.Sleep(etcdserver.HealthInterval)
	leader, vanished := c.leader(), c.follower()
	id, client := member(c.healthy(), vanished.Name).ID, c.etcd(leader)
	leadersSeen := func() (seen float64) {
		for _, h := range c.Nodes() {
			if h.Name != vanished.Name {
				seen += c.metric(h, "etcd_server_leader_changes_seen_total")
			}
		}
		return seen
	}
	before := leadersSeen()
	c.must(vanished.Partition())
	for range 6 {
		_, err := client.Put(c.ctx, "/more-than-a-socket-holds", strings.Repeat("x", 1<<20))
		c.must(err)
	}
	_, err := client.MemberRemove(c.ctx, uint64(id))
	c.must(err)
	c.put("/afterwards")
	equal(t, "changes of leader that the others have seen", leadersSeen(), before)
}

// The first copy waits in a socket, and the old leader forwards it once it has learnt of its successor.
func TestAnOldLeadersLateProposalBringsNoKeyBack(t *testing.T) {
	c := installed(t)
	// The kernel decides whether the copy outlives its connection, so the story is told until it has arrived.
	for arrived := false; !arrived; {
		leader, client := c.leader(), c.etcd(c.follower())
		_, err := client.Put(c.ctx, "/other", "")
		c.must(errors.Join(err, leader.Partition()))
		created, err := client.Txn(c.ctx).If(clientv3.Compare(clientv3.ModRevision("/pod"), "=", 0)).Then(clientv3.OpPut("/pod", "")).Commit()
		c.must(err)
		deleted, err := client.Delete(c.ctx, "/pod")
		c.must(err)
		equal(t, "created and deleted", created.Succeeded && deleted.Deleted == 1, true)

		before := c.raftStatus(client)
		c.must(leader.Heal())
		c.healthy()
		// After a read it knows its successor. Its write then leaves through the same socket, behind the old one.
		former := c.etcd(leader)
		_, err = former.Get(c.ctx, "/other")
		c.must(err)
		_, err = former.Put(c.ctx, "/other", "")
		c.must(err)
		found, err := client.Get(c.ctx, "/pod")
		c.must(err)
		equal(t, "keys that have come back", found.Count, 0)
		// An entry that changed nothing is the copy, unless it is a new leader's first.
		after := c.raftStatus(client)
		arrived = after.RaftTerm == before.RaftTerm && int64(after.RaftAppliedIndex-before.RaftAppliedIndex) > after.Header.Revision-before.Header.Revision
		t.Log("The late copy has arrived:", arrived)
	}
}

// viaGatewayOn runs a gateway on that node, and returns a client beside it.
func (c *cluster) viaGatewayOn(h *sandbox.Host) *clientv3.Client {
	c.t.Helper()
	_, err := h.Spawn(sandbox.Command{Name: "gateway-" + h.Name, Args: []string{binary, "gateway"}, Env: h.Env()})
	c.must(err)
	c.logSays("gateway-"+h.Name, "A member is usable")
	config, err := c.ClientTLS()
	c.must(err)
	dial := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return h.Dial(ctx, "tcp", address) })
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://127.0.0.1:2378"}, TLS: config, DialOptions: []grpc.DialOption{dial}, Logger: zap.NewNop()})
	c.must(err)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

// answeredBy waits until that member answers the client, or with want false until another does.
func (c *cluster) answeredBy(client *clientv3.Client, id api.ID, want bool) {
	c.t.Helper()
	c.eventually(func() error {
		reply, err := client.Get(c.ctx, "/key")
		if err == nil && (api.ID(reply.Header.MemberId) == id) != want {
			err = fmt.Errorf("member %x answers", reply.Header.MemberId)
		}
		return err
	})
}

func TestClientsComeHome(t *testing.T) {
	c := installed(t)
	home := c.follower()
	id, client := member(c.healthy(), home.Name).ID, c.viaGatewayOn(home)
	c.answeredBy(client, id, true)
	events := client.Watch(clientv3.WithRequireLeader(c.ctx), "/last", clientv3.WithCreatedNotify())
	<-events
	c.writingOnce(client, func() {
		c.stop(home)
		c.answeredBy(client, id, false)
		c.must(home.Start())
		c.answeredBy(client, id, true)
	})
	c.put("/last")
	equal(t, "events of the watch", len((<-events).Events), 1)

	c.until("both gateways are listed", func(s api.Status) bool {
		return len(s.Gateways) == 2 && s.Gateways[1] == api.GatewayStatus{Host: home.Name, Address: home.Address(), Version: s.Hosts[0].Version}
	})
}
