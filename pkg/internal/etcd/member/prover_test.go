package member

import (
	"context"
	"fmt"
	"net/url"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

func plainConfig(t *testing.T, name string) *embed.Config {
	host, cfg := ownHost(t), embed.NewConfig()
	peer := urlOf(host.Address, host.Ports.Peer)
	peer.Scheme = "http"
	cfg.Name, cfg.Dir, cfg.UnsafeNoFsync, cfg.TickMs, cfg.ElectionMs = name, t.TempDir(), true, 10, 500
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls, cfg.ListenClientUrls = []url.URL{peer}, []url.URL{peer}, nil
	cfg.InitialCluster, cfg.SnapshotCatchUpEntries = cfg.InitialClusterFromName(name), 1
	return cfg
}

func TestLearnerWithOnlyASnapshotIsFresh(t *testing.T) {
	// The limit only ends a test that hangs.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	first := plainConfig(t, "cp-1")
	leader, err := embed.StartEtcd(first)
	check(t, err)
	defer leader.Close()
	<-leader.Server.ReadyNotify()
	second := plainConfig(t, "cp-2")
	_, err = leader.Server.AddMember(ctx, *membership.NewMemberAsLearner("", second.AdvertisePeerUrls, "", nil))
	check(t, err)
	for i := range 300 {
		_, err := leader.Server.Put(ctx, &pb.PutRequest{Key: fmt.Append(nil, i)})
		check(t, err)
	}

	second.ClusterState, second.InitialCluster = embed.ClusterStateFlagExisting, first.InitialCluster+","+second.InitialCluster
	// This stands for the loss of its first proposal, which would be an entry after the snapshot.
	second.MaxRequestBytes = 1
	learner, err := embed.StartEtcd(second)
	check(t, err)
	defer learner.Close()
	p := newProver(learner.Server, &peerPort{}, nil, time.Second/2)
	for !p.attempt(ctx) {
		if !wake.Sleep(ctx, fastPoll) {
			t.Fatal("the learner never proved itself")
		}
	}
	p.watch.Close()
	// The planner takes a member for healthy only in the leader's term.
	if index, term := lastApplied(learner.Server); index < 300 || term != leader.Server.Term() {
		t.Errorf("it is at entry %d of term %d, and the leader in term %d", index, term, leader.Server.Term())
	}
	if applied := learner.Server.AppliedIndex(); applied != 0 {
		t.Errorf("it has applied entry %d, so the test shows nothing", applied)
	}
}
