package datadir_test

import (
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
)

func TestMain(m *testing.M) {
	// Small segments keep the tests from writing gigabytes.
	wal.SegmentSizeBytes = 64 << 10
	goleak.VerifyTestMain(m)
}

const payload = "a value to find in the files"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDir(t testing.TB, separateWAL bool) datadir.Dir {
	dir := datadir.Dir{Data: t.TempDir()}
	if separateWAL {
		dir.WALRoot = t.TempDir()
	}
	for _, root := range dir.Roots() {
		must(t, os.Mkdir(filepath.Join(root, "lost+found"), 0o700))
	}
	return dir
}

type etcd struct {
	// owner is what Inspect should say of the directory once etcd has stopped.
	owner host.Data
	// revision is the one that etcd found when it started.
	revision int64
	stop     func()
}

func configFor(dir datadir.Dir) *embed.Config {
	cfg := embed.NewConfig()
	cfg.Dir, cfg.WalDir, cfg.UnsafeNoFsync = dir.Data, dir.WAL(), true
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.TickMs, cfg.ElectionMs = 10, 100
	cfg.ListenPeerUrls, cfg.ListenClientUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}, nil
	cfg.AdvertisePeerUrls, cfg.InitialCluster = cfg.ListenPeerUrls, "default=http://127.0.0.1:0"
	return cfg
}

// startEtcd runs a one-member etcd on dir, and writes a few keys.
func startEtcd(t testing.TB, dir datadir.Dir) etcd {
	t.Helper()
	e, err := embed.StartEtcd(configFor(dir))
	must(t, err)
	stop := sync.OnceFunc(e.Close)
	t.Cleanup(stop)
	<-e.Server.ReadyNotify()
	revision := e.Server.KV().Rev()
	for _, key := range []string{"a", "b", "c"} {
		_, err := e.Server.Put(t.Context(), &etcdserverpb.PutRequest{Key: []byte(key), Value: []byte(payload)})
		must(t, err)
	}
	owner := host.Data{Path: dir.Data, State: host.Intact, Cluster: api.ID(e.Server.Cluster().ID()), Member: api.ID(e.Server.MemberID())}
	return etcd{owner, revision, stop}
}
