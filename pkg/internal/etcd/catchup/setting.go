package catchup

import (
	"context"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
)

// This file changes SnapshotCatchUpEntries in a running etcd, which reads it without a lock in two ways. The goroutine
// that applies entries reads it to trim the log, so the change is made on that goroutine, from the only code of ours
// that it calls: the logger. The status call and the health checks copy the whole config, and take configMu for that.

// applyMessage is what etcd logs, at the debug level, before each batch of entries.
const applyMessage = "Applying entries"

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
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return hook{core, &k.setting} }))
}

type hook struct {
	zapcore.Core
	setting *setting
}

// Enabled asks for debug messages only while a change is pending, because etcd spends time on each request to make them.
func (h hook) Enabled(level zapcore.Level) bool {
	return h.setting.pending.Load() != nil || h.Core.Enabled(level)
}

func (h hook) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Message == applyMessage {
		h.setting.apply()
	}
	return h.Core.Check(entry, checked)
}
