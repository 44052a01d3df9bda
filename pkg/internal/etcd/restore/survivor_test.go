package restore

import (
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestLocateSeesPastTheCommitIndexAndRefusesAnEmptyLog(t *testing.T) {
	dir := datadir.Dir{Data: t.TempDir(), WALRoot: t.TempDir()}
	log, err := wal.Create(zap.NewNop(), dir.WAL(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if at, err := Locate(dir); err == nil {
		t.Errorf("a learner that has received nothing is at %+v", at)
	}
	entry := func(term, index uint64) *raftpb.Entry { return &raftpb.Entry{Term: &term, Index: &index} }
	if err := log.Save(&raftpb.HardState{Term: new(uint64(3)), Commit: new(uint64(1))}, []*raftpb.Entry{entry(1, 1), entry(2, 2)}); err != nil {
		t.Fatal(err)
	}
	if at, err := Locate(dir); err != nil || at != (state.Position{Term: 2, Index: 2, Committed: 1}) {
		t.Errorf("got %+v, %v", at, err)
	}
}

func TestRevisionRisesEvenWhenNobodyRemembers(t *testing.T) {
	now := time.Now()
	first := Revision(0, now)
	if again := Revision(0, now.Add(time.Minute)); again <= first+60*10_000 {
		t.Errorf("a minute of heavy writes after %d would pass %d", first, again)
	}
	if got := Revision(first, now.Add(-time.Hour)); got <= first {
		t.Errorf("on a slow clock %d follows %d", got, first)
	}
}

// peerConfig has a loopback address of its own, so that the port that it finds free stays so.
func peerConfig(t *testing.T, name string) *embed.Config {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 23, 80, 1)})
	must(t, err)
	defer l.Close()
	cfg, peer := embed.NewConfig(), []url.URL{{Scheme: "http", Host: l.Addr().String()}}
	cfg.Name, cfg.Dir, cfg.TickMs, cfg.ElectionMs, cfg.SnapshotCatchUpEntries = name, t.TempDir(), 10, 500, 1
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenPeerUrls, cfg.AdvertisePeerUrls, cfg.ListenClientUrls = peer, peer, nil
	cfg.InitialCluster = cfg.InitialClusterFromName(name)
	return cfg
}

func TestExtractFromALearnerWhoseLogEndsAtItsSnapshot(t *testing.T) {
	first := peerConfig(t, "cp-1")
	first.UnsafeNoFsync = true
	leader, err := embed.StartEtcd(first)
	must(t, err)
	stopLeader := sync.OnceFunc(leader.Close)
	defer stopLeader()
	<-leader.Server.ReadyNotify()
	second := peerConfig(t, "cp-2")
	_, err = leader.Server.AddMember(t.Context(), *membership.NewMemberAsLearner("", second.AdvertisePeerUrls, "", nil))
	for n := 0; n < 300 && err == nil; n++ {
		_, err = leader.Server.Put(t.Context(), &pb.PutRequest{Key: fmt.Append(nil, "/key/", n)})
	}
	must(t, err)
	// It cannot even propose its name, so no entry follows the snapshot.
	second.ClusterState, second.InitialCluster, second.MaxRequestBytes = embed.ClusterStateFlagExisting, first.InitialCluster+","+second.InitialCluster, 1
	learner, err := embed.StartEtcd(second)
	must(t, err)
	<-learner.Server.ApplyWait(300)
	learner.Close()
	stopLeader()

	dir, extracted := datadir.Dir{Data: second.Dir}, make(chan error, 1)
	go func() { extracted <- Extract(dir) }()
	select {
	case err := <-extracted:
		must(t, err)
	case <-time.After(30 * time.Second):
		t.Fatal("it waits for an entry that will not come")
	}
	if all, _ := records(t, File(dir, OwnData)); !strings.Contains(strings.Join(all, ""), "/key/299") {
		t.Errorf("the last key is not among the %d records", len(all))
	}
}

func TestExtractFromAMembershipWithTwoLearners(t *testing.T) {
	cfg := peerConfig(t, "cp-1")
	cfg.UnsafeNoFsync, cfg.MaxLearners = true, 2
	etcd, err := embed.StartEtcd(cfg)
	must(t, err)
	<-etcd.Server.ReadyNotify()
	for _, name := range []string{"cp-2", "cp-3"} {
		_, err = etcd.Server.AddMember(t.Context(), *membership.NewMemberAsLearner("", peerConfig(t, name).AdvertisePeerUrls, name, nil))
		must(t, err)
	}
	etcd.Close()
	must(t, Extract(datadir.Dir{Data: cfg.Dir}))
}
