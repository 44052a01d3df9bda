package api

import (
	"cmp"
	"time"
)

// etcd's own defaults, except for the progress interval, which is kubeadm's.
const (
	defaultRequestSize   = 3 * MiB / 2
	defaultTxnOps        = 128
	defaultSnapshotCount = 10_000
	defaultWatchProgress = Duration(5 * time.Second)
)

// Tuning holds etcd's limits and checks. A field that is left out stays zero, and WithDefaults resolves it.
type Tuning struct {
	MaxRequestSize Size   `json:"maxRequestSize,omitempty"`
	MaxTxnOps      uint32 `json:"maxTxnOps,omitempty"`
	// MaxConcurrentStreams limits the calls and watches of one connection. Zero is no limit.
	MaxConcurrentStreams  uint32           `json:"maxConcurrentStreams,omitempty"`
	SnapshotCount         uint32           `json:"snapshotCount,omitempty"`
	WatchProgressInterval Duration         `json:"watchProgressInterval,omitempty"`
	CorruptionChecks      CorruptionChecks `json:"corruptionChecks,omitzero"`
}

// CorruptionChecks say when the members compare hashes of their data.
type CorruptionChecks struct {
	AtStart         *bool `json:"atStart,omitempty"`
	AfterCompaction *bool `json:"afterCompaction,omitempty"`
	// Interval, if set, adds a periodic check of the whole key space.
	Interval Duration `json:"interval,omitempty"`
}

// WithDefaults returns the values that etcd runs with.
func (t Tuning) WithDefaults() Tuning {
	setDefault(&t.MaxRequestSize, defaultRequestSize)
	setDefault(&t.MaxTxnOps, defaultTxnOps)
	setDefault(&t.SnapshotCount, defaultSnapshotCount)
	setDefault(&t.WatchProgressInterval, defaultWatchProgress)
	checks := &t.CorruptionChecks
	checks.AtStart, checks.AfterCompaction = cmp.Or(checks.AtStart, new(true)), cmp.Or(checks.AfterCompaction, new(true))
	return t
}

func (t Tuning) check(ps *Problems) {
	t = t.WithDefaults()
	if t.MaxRequestSize < defaultRequestSize || t.MaxRequestSize > 10*MiB {
		ps.add("etcd.maxRequestSize", "is %s; write 1536Ki, which Kubernetes counts on, to 10Mi, the most that etcd recommends", t.MaxRequestSize)
	}
	if t.MaxTxnOps < defaultTxnOps {
		ps.add("etcd.maxTxnOps", "is %d, and clients count on etcd's default; write %d or more", t.MaxTxnOps, defaultTxnOps)
	}
	if t.MaxConcurrentStreams != 0 && t.MaxConcurrentStreams < 100 {
		ps.add("etcd.maxConcurrentStreams", "is %d, so a few watches would block every call of their connection; write 100 or more", t.MaxConcurrentStreams)
	}
	if t.SnapshotCount < 100 || t.SnapshotCount > 1_000_000 {
		ps.add("etcd.snapshotCount", "is %d; write 100 to 1000000", t.SnapshotCount)
	}
	if t.WatchProgressInterval > Duration(10*time.Minute) {
		ps.add("etcd.watchProgressInterval", "is %s, and compaction waits for two of them; write 10m or less", t.WatchProgressInterval)
	}
	if every := t.CorruptionChecks.Interval; every != 0 && every < Duration(time.Minute) {
		ps.add("etcd.corruptionChecks.interval", "is %s, and each check reads all the data; write 1m or more", every)
	}
}
