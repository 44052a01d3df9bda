package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/pkg/v3/featuregate"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/clientport"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/settle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	checkpointInterval = 2 * time.Second
	leaseID, leaseTTL  = 7, 3600
)

// hastyCluster makes checkpoints every few seconds. Package embed has no setting for that, so it only supplies the configs.
type hastyCluster struct {
	t       *testing.T
	ctx     context.Context
	configs []config.ServerConfig
	members []*etcdserver.EtcdServer
	ports   []*http.Server
}

func ourGates(t *testing.T) featuregate.FeatureGate {
	return etcdConfig(ownHost(t), process.Launch{}, zap.NewNop()).ServerFeatureGate
}

func stockGates() featuregate.FeatureGate { return embed.NewConfig().ServerFeatureGate }

// startWithLease has a member for each set of gates. The first leads.
func startWithLease(t *testing.T, gates ...featuregate.FeatureGate) *hastyCluster {
	// The limit only ends a test that hangs.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	c := &hastyCluster{t: t, ctx: ctx}
	var configs []*embed.Config
	var peers []string
	for i := range gates {
		cfg := plainConfig(t, fmt.Sprint("cp-", i+1))
		cfg.ServerFeatureGate, cfg.ElectionMs = gates[i], 900
		configs, peers = append(configs, cfg), append(peers, cfg.InitialCluster)
	}
	for _, cfg := range configs {
		cfg.InitialCluster, cfg.ListenPeerUrls = strings.Join(peers, ","), nil
		etcd, err := embed.StartEtcd(cfg)
		check(t, err)
		etcd.Close()
		hasty := etcd.Server.Config()
		hasty.DataDir, hasty.LeaseCheckpointInterval = t.TempDir(), checkpointInterval
		c.configs = append(c.configs, hasty)
	}
	c.start()
	t.Cleanup(c.stop)
	_, err := c.lead(0).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: leaseID, TTL: leaseTTL})
	check(t, err)
	return c
}

func (c *hastyCluster) start() {
	c.members, c.ports = nil, nil
	for _, cfg := range c.configs {
		l, err := net.Listen("tcp", cfg.PeerURLs[0].Host)
		check(c.t, err)
		etcd, err := etcdserver.NewServer(cfg)
		check(c.t, err)
		etcd.Start()
		port := &http.Server{Handler: etcdhttp.NewPeerHandler(cfg.Logger, etcd)}
		go func() { _ = port.Serve(l) }()
		c.members, c.ports = append(c.members, etcd), append(c.ports, port)
	}
	for _, etcd := range c.members {
		<-etcd.ReadyNotify()
	}
}

func (c *hastyCluster) stop() {
	for i, etcd := range c.members {
		etcd.HardStop()
		check(c.t, c.ports[i].Close())
	}
}

func (c *hastyCluster) lead(i int) *etcdserver.EtcdServer {
	etcd := c.members[i]
	check(c.t, wake.Until(c.ctx, slowPoll, func() error {
		ctx, cancel := context.WithTimeout(c.ctx, time.Second)
		defer cancel()
		return etcd.MoveLeader(ctx, etcd.Lead(), uint64(etcd.MemberID()))
	}))
	return etcd
}

// left is the TTL that the lease has by that leader's clock.
func (c *hastyCluster) left(leader *etcdserver.EtcdServer) (ttl int64) {
	check(c.t, wake.Until(c.ctx, slowPoll, func() error {
		reply, err := leader.LeaseTimeToLive(c.ctx, &pb.LeaseTimeToLiveRequest{ID: leaseID})
		ttl = reply.GetTTL()
		return err
	}))
	return ttl
}

func storedCheckpoint(etcd *etcdserver.EtcdServer, id int64) (left int64) {
	tx := etcd.Backend().BatchTx()
	tx.LockOutsideApply()
	defer tx.Unlock()
	return schema.MustUnsafeGetLease(tx, id).GetRemainingTTL()
}

// awaitCheckpoint returns once every member has stored one with less than that left.
func (c *hastyCluster) awaitCheckpoint(below int64) (left int64) {
	check(c.t, wake.Until(c.ctx, slowPoll, func() error {
		var stored []int64
		for _, etcd := range c.members {
			stored = append(stored, storedCheckpoint(etcd, leaseID))
		}
		if left = slices.Max(stored); slices.Min(stored) == 0 || left >= below {
			return errors.New("the leader makes no checkpoint")
		}
		return nil
	}))
	return left
}

func TestALeaseRunsDownThroughChangesOfLeaderAndARestart(t *testing.T) {
	t.Parallel()
	c := startWithLease(t, ourGates(t), ourGates(t), ourGates(t))
	left := int64(leaseTTL)
	for change := 1; change <= 4; change++ {
		left = c.awaitCheckpoint(left)
		if change == 4 {
			c.stop()
			c.start()
		}
		if now := c.left(c.lead(change % 3)); now > left {
			t.Fatalf("after change %d the lease has %d s left, up from %d s", change, now, left)
		}
	}
	if revision := c.members[0].KV().Rev(); revision != 1 {
		t.Errorf("the checkpoints have raised the revision to %d, which wakes watchers and the archive", revision)
	}
}

func TestALeaderWithoutCheckpointsRenewsForTheWholeTTLAfterAHold(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy  process.Policy
		cleared bool
	}{
		"beside stock etcd":           {process.Policy{Level: state.CurrentLevel, Migration: &state.Migration{}}, true},
		"beside the previous release": {process.Policy{Level: state.LevelTokens}, true},
		// This cannot happen in a real cluster, and shows what the other two would suffer.
		"when no such leader is expected": {process.Policy{Level: state.CurrentLevel}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := startWithLease(t, ourGates(t), stockGates())
			checkpoint := cluster.awaitCheckpoint(leaseTTL)
			m := &member{child: &child{}, etcd: cluster.members[0], clients: &clientport.Service{}}
			m.policy.Store(&c.policy)
			check(t, m.holdWrites(cluster.ctx, state.HoldRequest{Fenced: state.Fenced[bool]{Value: true}}))
			m.clients.Hold.Release()
			stock := cluster.lead(1)
			// A busy machine can only make a renewal look shorter.
			var longest int64
			for range 5 {
				_, err := stock.LeaseRenew(cluster.ctx, lease.LeaseID(leaseID))
				check(t, err)
				longest = max(longest, cluster.left(stock))
			}
			if whole := longest >= checkpoint; whole != c.cleared {
				t.Errorf("a renewal gives %d s of %d s, after a checkpoint at %d s", longest, leaseTTL, checkpoint)
			}
		})
	}
}

// These members make no checkpoints of their own, like those whose terms end before etcd's interval does.
func TestALeaseRunsDownThroughShortTerms(t *testing.T) {
	t.Parallel()
	c := startWithLease(t, stockGates(), stockGates(), stockGates())
	for _, etcd := range c.members {
		m := &member{child: &child{peer: &peerPort{}}, etcd: etcd, clients: &clientport.Service{}}
		m.settler = settle.New(v3rpc.NewQuotaKVServer(etcd), etcd.KV(), time.Second)
		m.policy.Store(&process.Policy{Level: state.CurrentLevel})
		go m.followLeader(c.ctx)
	}
	left := int64(leaseTTL)
	for change := 1; change <= 3; change++ {
		left = c.awaitCheckpoint(left)
		if now := c.left(c.lead(change % 3)); now > left {
			t.Fatalf("after change %d the lease has %d s left, up from %d s", change, now, left)
		}
	}
}

func TestNoEarlyCheckpointIsMadeForAShortLeaseOrBesideStockEtcd(t *testing.T) {
	t.Parallel()
	const shortID, besideStockID = 8, 9
	c := startWithLease(t, stockGates())
	m := &member{child: &child{}, etcd: c.members[0]}
	for id, ttl := range map[int64]int64{shortID: int64(etcdCheckpoints.Seconds()), besideStockID: leaseTTL} {
		_, err := m.etcd.LeaseGrant(c.ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl})
		check(t, err)
	}
	// A lease gets no checkpoint until it has run down by a second.
	time.Sleep(2 * time.Second)
	m.policy.Store(&process.Policy{Level: state.CurrentLevel, Migration: &state.Migration{}})
	check(t, m.checkpoint(c.ctx, []*pb.LeaseStatus{{ID: besideStockID}}))
	m.policy.Store(&process.Policy{Level: state.CurrentLevel})
	check(t, m.checkpoint(c.ctx, []*pb.LeaseStatus{{ID: shortID}, {ID: leaseID}}))
	c.awaitCheckpoint(leaseTTL)
	for _, id := range []int64{shortID, besideStockID} {
		if left := storedCheckpoint(m.etcd, id); left != 0 {
			t.Errorf("lease %d has a checkpoint at %d s", id, left)
		}
	}
}

func TestOnlyTheLeaderMakesACheckpointAndItRoundsUp(t *testing.T) {
	t.Parallel()
	c := startWithLease(t, stockGates(), stockGates())
	leader, follower := c.members[0], c.members[1]
	checkpoint := func(etcd *etcdserver.EtcdServer) {
		m := &member{child: &child{}, etcd: etcd}
		m.policy.Store(&process.Policy{Level: state.CurrentLevel})
		check(t, m.checkpoint(c.ctx, []*pb.LeaseStatus{{ID: leaseID}}))
	}
	// A lease gets no checkpoint until it has run down by a second.
	time.Sleep(2 * time.Second)

	checkpoint(follower)
	// A write that the follower proposes later is applied later.
	_, err := follower.Put(c.ctx, &pb.PutRequest{Key: []byte("after")})
	check(t, err)
	if stored := storedCheckpoint(follower, leaseID); stored != 0 {
		t.Fatalf("a follower has made a checkpoint at %d s", stored)
	}

	checkpoint(leader)
	wholeSeconds := c.left(leader)
	if stored := c.awaitCheckpoint(leaseTTL); stored <= wholeSeconds {
		t.Errorf("the checkpoint of %d s shortens a lease that has over %d s left", stored, wholeSeconds)
	}
}
