package catchup

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhatIsKeptFollowsTheMembersThatTheBudgetCanServe(t *testing.T) {
	const budget = 100 << 20
	away := func(has uint64) tracker.Progress { return tracker.Progress{State: tracker.StateProbe, Next: has + 1} }
	slow := func(has uint64) tracker.Progress {
		return tracker.Progress{State: tracker.StateReplicate, Match: has, Next: has + 5000}
	}
	var k Keeper
	for _, step := range []struct {
		what    string
		index   uint64
		mib     int64
		members map[uint64]tracker.Progress
		added   uint64
	}{
		{"members that keep up", 10_000, 0, map[uint64]tracker.Progress{1: slow(9900)}, 0},
		{"one that is away", 16_500, 10, map[uint64]tracker.Progress{1: away(10_000)}, 6000},
		{"a slow one further back", 20_000, 20, map[uint64]tracker.Progress{1: away(10_000), 2: slow(9000)}, 11_000},
		{"large writes that use up the budget", 20_100, 115, map[uint64]tracker.Progress{1: away(10_000)}, 0},
		{"a dead one beside one that restarts", 27_000, 119, map[uint64]tracker.Progress{1: away(10_000), 2: away(20_000)}, 7000},
		{"a member that no longer leads", 28_000, 120, nil, 0},
		{"more than the budget at once", 40_000, 500, map[uint64]tracker.Progress{2: away(28_000)}, 0},
	} {
		k.follow(nil, raft.Status{Progress: step.members}, mark{step.index, step.mib << 20}, budget)
		if k.setting.added != step.added {
			t.Errorf("for %s it keeps %d more entries, want %d", step.what, k.setting.added, step.added)
		}
	}
}

func threeConfigs(t *testing.T) (configs []*embed.Config) {
	var cluster []string
	for i := range 3 {
		// No other program uses this address, so the port stays free.
		l, err := net.Listen("tcp", fmt.Sprintf("127.23.80.%d:0", i+1))
		check(t, err)
		check(t, l.Close())
		cfg, peer := embed.NewConfig(), []url.URL{{Scheme: "http", Host: l.Addr().String()}}
		cfg.Name, cfg.Dir, cfg.UnsafeNoFsync = fmt.Sprint("cp-", i+1), t.TempDir(), true
		// The test chooses the leader, and a busy machine must not choose another.
		cfg.TickMs, cfg.ElectionMs = 10, 2000
		cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
		cfg.ListenPeerUrls, cfg.AdvertisePeerUrls, cfg.ListenClientUrls = peer, peer, nil
		configs, cluster = append(configs, cfg), append(cluster, cfg.InitialClusterFromName(cfg.Name))
	}
	for _, cfg := range configs {
		cfg.InitialCluster = strings.Join(cluster, ",")
	}
	return configs
}

func start(t *testing.T, cfg *embed.Config) (_ *etcdserver.EtcdServer, stop func()) {
	etcd, err := embed.StartEtcd(cfg)
	check(t, err)
	stop = sync.OnceFunc(func() {
		// Close alone would wait to hand leadership on.
		etcd.Server.HardStop()
		etcd.Close()
	})
	t.Cleanup(stop)
	return etcd.Server, stop
}

// copiesDatabase stops a member for 6,000 writes of that size, and reports whether it is then sent the database.
func copiesDatabase(t *testing.T, budget int64, valueSize int) bool {
	// The limit only ends a test that hangs.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var keeper Keeper
	configs := threeConfigs(t)
	configs[2].ZapLoggerBuilder = embed.NewZapLoggerBuilder(keeper.Logger(zap.NewNop()))
	away, stopAway := start(t, configs[0])
	start(t, configs[1])
	leader, _ := start(t, configs[2])
	<-away.ReadyNotify()
	<-leader.ReadyNotify()
	check(t, leader.MoveLeader(ctx, leader.Lead(), uint64(leader.MemberID())))
	stopAway()
	before, err := os.Stat(away.Cfg.BackendPath())
	check(t, err)

	keeping, stopKeeping := context.WithCancel(ctx)
	var beside sync.WaitGroup
	beside.Go(func() { keeper.run(keeping, leader, func() int64 { return budget }) })
	beside.Go(func() {
		// These are for the race detector: they copy the config while it changes.
		maintenance := v3rpc.NewMaintenanceServer(leader, nil)
		status := func(ctx context.Context, _ any) (any, error) { return maintenance.Status(ctx, &pb.StatusRequest{}) }
		for wake.Sleep(keeping, time.Millisecond) {
			_, _ = GuardStatus(ctx, nil, &grpc.UnaryServerInfo{FullMethod: pb.Maintenance_Status_FullMethodName}, status)
			Guarded{leader}.Config()
		}
	})
	for range 6 {
		var writing errgroup.Group
		writing.SetLimit(32)
		for range 1000 {
			writing.Go(func() error {
				_, err := leader.Put(ctx, &pb.PutRequest{Key: []byte("key"), Value: make([]byte, valueSize)})
				return err
			})
		}
		check(t, writing.Wait())
		wake.Sleep(ctx, interval)
	}
	// The member that starts next takes over the published status.
	stopKeeping()
	beside.Wait()

	back, _ := start(t, configs[0])
	check(t, wake.Until(ctx, interval/10, func() error {
		if back.KV().Rev() < leader.KV().Rev() {
			return fmt.Errorf("the member is at revision %d", back.KV().Rev())
		}
		return nil
	}))
	after, err := os.Stat(back.Cfg.BackendPath())
	check(t, err)
	return !os.SameFile(before, after)
}

func TestAMemberCatchesUpFromTheLogWithinTheBudget(t *testing.T) {
	const budget = 4 << 20
	if copiesDatabase(t, budget, 100) {
		t.Error("it was sent the database, although what it missed fits the budget")
	}
	if !copiesDatabase(t, budget, 1500) {
		t.Error("the leader has kept more than the budget")
	}
}
