package member

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// growthSpan is long enough to hold several of kube-apiserver's compactions.
	growthSpan = time.Hour
	// leastGrowthSpan is the shortest time over which a rate of growth is reported.
	leastGrowthSpan = 12 * time.Second
)

// space tracks the database's size and revisions. Reads block during a defragmentation, so only the prover's goroutine calls refresh.
type space struct {
	etcd *etcdserver.EtcdServer
	// watchLag is how long a watcher may go without learning the revision: etcd skips a progress notice after an event.
	watchLag time.Duration
	dir      datadir.Dir
	// own is the last revision that this member compacted to.
	own atomic.Int64
	// uncounted is whether a compaction has freed pages that the size in use may still include.
	uncounted bool

	mu                           sync.Mutex
	store                        state.Store
	size, inUse                  api.Size
	samples                      timeline
	compactedAt, othersCompacted time.Time
}

func newSpace(etcd *etcdserver.EtcdServer, dir datadir.Dir) *space {
	watchLag := 2*etcd.Cfg.WatchProgressNotifyInterval + 2*time.Second
	return &space{etcd: etcd, dir: dir, watchLag: watchLag, compactedAt: time.Now(), othersCompacted: time.Now()}
}

func (s *space) refresh(ctx context.Context) {
	s.mu.Lock()
	old := s.store
	s.mu.Unlock()

	backend, store := s.etcd.Backend(), old
	store.Revision, store.Compacted = s.etcd.KV().Rev(), max(s.etcd.KV().FirstRev(), 0)
	tx := backend.ReadTx()
	tx.RLock()
	finished, _ := mvcc.UnsafeReadFinishedCompact(tx)
	tx.RUnlock()
	store.Compacting = finished < store.Compacted
	moved := store.Compacted != old.Compacted
	// While there are writes, their commits do the counting.
	if finishedNow := !store.Compacting && (moved || old.Compacting); finishedNow || s.uncounted && store.Revision == old.Revision {
		s.uncounted = !s.countFreePages()
	}
	if moved {
		store.Compactor = s.compactor(ctx, store.Compacted)
	}
	store.DiskFree, _ = datadir.Free(s.dir.Data)

	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if first := old.Revision == 0; !first && (moved || old.Compacting) {
		if s.compactedAt = now; store.Compactor != byUs {
			s.othersCompacted = now
		}
	}
	s.store, s.size, s.inUse = store, api.Size(backend.Size()), api.Size(backend.SizeInUse())
	s.samples = s.samples.add(sample{now, store.Revision, s.inUse})
}

// countFreePages brings the size in use up to date, and reports false if an open read prevents that. bbolt counts pages as
// free two commits after the last read that could see them has ended, and a cluster that is quiet or under NOSPACE commits nothing.
func (s *space) countFreePages() bool {
	backend := s.etcd.Backend()
	// A commit also counts the open reads, among them the one that it opens for etcd.
	backend.ForceCommit()
	if backend.OpenReadTxN() > 1 {
		return false
	}
	backend.ForceCommit()
	backend.ForceCommit()
	return true
}

func (s *space) revision() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.store.Revision
}

func (s *space) fill(r *state.MemberReport, retention time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	r.Size, r.InUse, r.Store = s.size, s.inUse, s.store
	r.Store.CompactedAgo, r.Store.OthersCompactedAgo = now.Sub(s.compactedAt), now.Sub(s.othersCompacted)
	r.Store.Recent, r.Store.Retained = s.samples.before(now.Add(-s.watchLag)).revision, s.samples.before(now.Add(-retention)).revision
	if len(s.samples) > 0 {
		if then := cmp.Or(s.samples.before(now.Add(-growthSpan)), s.samples[0]); now.Sub(then.at) > leastGrowthSpan {
			r.Store.Growth = float64(s.inUse-then.inUse) / now.Sub(then.at).Seconds()
		}
	}
}

type sample struct {
	at       time.Time
	revision int64
	inUse    api.Size
}

// timeline holds samples, oldest first. Older ones are thinned out, so that a few hundred cover years.
type timeline []sample

func (t timeline) add(m sample) timeline {
	if len(t) > 0 && m.at.Sub(t[len(t)-1].at) < time.Second/2 {
		return t
	}
	t = append(t, m)
	kept := t[:1]
	for i := 1; i < len(t); i++ {
		if i == len(t)-1 || t[i+1].at.Sub(kept[len(kept)-1].at) > m.at.Sub(t[i].at)/10 {
			kept = append(kept, t[i])
		}
	}
	return kept
}

// before returns the last sample taken at or before when, or the zero sample.
func (t timeline) before(when time.Time) (found sample) {
	for _, m := range t {
		if !m.at.After(when) {
			found = m
		}
	}
	return found
}
