// Package etcdconfig holds the settings of every etcd that etcdpivot starts. An etcd that replays
// a member's log with other limits than the member had would refuse that log.
package etcdconfig

import (
	"cmp"
	"fmt"
	"time"

	"go.etcd.io/etcd/pkg/v3/featuregate"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/features"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// maxLearners lets all nodes be added before the first promotion, after which etcd enforces a delay between changes.
const maxLearners = 10

// A write waits for a whole batch of a compaction. etcd's own are of 1,000 records, with pauses of 10 ms. Each batch
// costs a commit, so much smaller ones would make a compaction slow on a slow disk.
const compactionBatch, compactionPause = 400, 4 * time.Millisecond

// New returns the config of an etcd that restarts from dir, and opens no port.
func New(dir datadir.Dir, settings state.Settings, log *zap.Logger) *embed.Config {
	cfg := embed.NewConfig()
	cfg.Dir = dir.Data
	if dir.WALRoot != "" {
		cfg.WalDir = dir.WAL()
	}
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(log)
	// etcdpivot opens the ports itself: etcd's listeners would accept clients too early, and do not check roles.
	cfg.ListenPeerUrls, cfg.ListenClientUrls = nil, nil
	// If the data vanishes after the agent has checked it, "existing" fails, whereas "new" would start an empty cluster.
	cfg.ClusterState = embed.ClusterStateFlagExisting
	cfg.MaxLearners, cfg.QuotaBackendBytes = maxLearners, int64(settings.Quota)
	raft := timing.Of(settings.Timing)
	cfg.TickMs, cfg.ElectionMs = uint(raft.Heartbeat.Milliseconds()), uint(raft.Election.Milliseconds())
	t := settings.Tuning.WithDefaults()
	cfg.MaxRequestBytes, cfg.MaxTxnOps, cfg.SnapshotCount = uint(t.MaxRequestSize), uint(t.MaxTxnOps), uint64(t.SnapshotCount)
	cfg.MaxConcurrentStreams = cmp.Or(t.MaxConcurrentStreams, cfg.MaxConcurrentStreams)
	cfg.WatchProgressNotifyInterval = time.Duration(t.WatchProgressInterval)
	cfg.CompactionBatchLimit, cfg.CompactionSleepInterval = compactionBatch, compactionPause
	// Package compare takes the place of etcd's checks, which stop all writes or a healthy member when another is damaged.
	setGate(cfg, features.InitialCorruptCheck, false)
	setGate(cfg, features.CompactHashCheck, false)
	// Without checkpoints every new leader gives each lease its whole TTL again, and Events may never expire.
	setGate(cfg, features.LeaseCheckpoint, true)
	setGate(cfg, features.LeaseCheckpointPersist, true)
	return cfg
}

// CheckAtStart has etcd compare its hash with the other members' as it starts, which is the only check that stock etcd answers.
func CheckAtStart(cfg *embed.Config) { setGate(cfg, features.InitialCorruptCheck, true) }

// setGate cannot fail for a gate that exists.
func setGate(cfg *embed.Config, gate featuregate.Feature, on bool) {
	if gates, ok := cfg.ServerFeatureGate.(featuregate.MutableFeatureGate); ok {
		_ = gates.Set(fmt.Sprintf("%s=%t", gate, on))
	}
}
