package catchup

import (
	"context"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
)

// This file changes SnapshotCatchUpEntries in a running etcd, which reads it without a lock in two ways. The goroutine
// that applies entries reads it to trim the log, so the change is made on that goroutine, by a hook. The status call
// and the health checks copy the whole config, and take configMu for that.

var configMu sync.RWMutex

// GuardStatus must intercept the calls of every gRPC server of an etcd that has a Keeper.
func GuardStatus(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if info.FullMethod == pb.Maintenance_Status_FullMethodName {
		configMu.RLock()
		defer configMu.RUnlock()
	}
	return handler(ctx, req)
}

// Guarded is what the health checks must be given of an etcd that has a Keeper.
type Guarded struct{ *etcdserver.EtcdServer }

// Config returns a copy.
func (g Guarded) Config() config.ServerConfig {
	configMu.RLock()
	defer configMu.RUnlock()
	return g.EtcdServer.Config()
}

type setting struct {
	// added is how many entries the last request has added to etcd's default.
	added   uint64
	pending atomic.Pointer[change]
}

type change struct {
	etcd    *etcdserver.EtcdServer
	entries uint64
}

// request takes effect before etcd next trims its log.
func (s *setting) request(etcd *etcdserver.EtcdServer, added uint64) {
	if added != s.added {
		s.added = added
		s.pending.Store(&change{etcd, etcdserver.DefaultSnapshotCatchUpEntries + added})
	}
}

// apply never waits, because every write would wait with it. The next batch tries again.
func (s *setting) apply() {
	if configMu.TryLock() {
		defer configMu.Unlock()
		if c := s.pending.Swap(nil); c != nil {
			c.etcd.Cfg.SnapshotCatchUpEntries = c.entries
		}
	}
}

// Logger returns the logger to start etcd with. It writes the same as log.
func (k *Keeper) Logger(log *zap.Logger) *zap.Logger {
	pending := func() bool { return k.setting.pending.Load() != nil }
	// etcd logs this before each batch of entries.
	return etcdconfig.Hook{Level: zap.DebugLevel, Message: "Applying entries", Wanted: pending, Run: k.setting.apply}.Into(log)
}
