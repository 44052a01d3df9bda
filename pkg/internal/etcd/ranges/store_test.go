package ranges

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
)

// store is etcd's own storage layer, with a seeded source of changes to it.
type store struct {
	t    testing.TB
	kv   mvcc.WatchableKV
	db   backend.Backend
	rand *rand.Rand
	keys int
}

func (s *store) KV() mvcc.WatchableKV     { return s.kv }
func (s *store) Backend() backend.Backend { return s.db }

// newStore commits only when told to, and compacts so slowly that reads meet a compaction under way.
func newStore(t testing.TB, seed uint64, keys int) *store {
	cfg := backend.DefaultBackendConfig(zap.NewNop())
	cfg.Path, cfg.BatchInterval, cfg.UnsafeNoFsync, cfg.MmapSize = filepath.Join(t.TempDir(), "db"), time.Hour, true, 256<<20
	s := &store{t: t, db: backend.New(cfg), rand: rand.New(rand.NewPCG(seed, 0)), keys: keys}
	s.kv = mvcc.New(zap.NewNop(), s.db, &lease.FakeLessor{}, mvcc.StoreConfig{CompactionBatchLimit: 200, CompactionSleepInterval: time.Millisecond})
	t.Cleanup(func() { check(t, errors.Join(s.kv.Close(), s.db.Close())) })
	return s
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// keyAt puts most keys under /a/. Some are another key and a zero byte, which is where the next page begins.
func keyAt(i int) []byte {
	key := fmt.Appendf(nil, "/%c/%05d", "aaaaaabc"[i/2%8], i/2)
	if i%2 == 1 {
		key = append(key, 0)
	}
	return key
}

func (s *store) anyKey() []byte { return keyAt(s.rand.IntN(s.keys)) }

func (s *store) fill() {
	for _, i := range s.rand.Perm(s.keys) {
		s.kv.Put(keyAt(i), s.anyValue(), lease.NoLease)
	}
}

func (s *store) anyValue() []byte {
	return fmt.Appendf(nil, "%0*d", []int{0, 10, 200}[s.rand.IntN(3)], s.rand.Uint64())[s.rand.IntN(2):]
}

// change makes one change of any kind.
func (s *store) change() {
	switch n := s.rand.IntN(200); {
	case n < 110:
		s.kv.Put(s.anyKey(), s.anyValue(), lease.LeaseID(s.rand.IntN(2)))
	case n < 150:
		s.kv.DeleteRange(s.anyKey(), nil)
	case n < 153:
		i := s.rand.IntN(s.keys)
		s.kv.DeleteRange(keyAt(i), keyAt(i+16*s.rand.IntN(4)))
	case n < 185:
		txn := s.kv.Write(traceutil.TODO())
		first := s.rand.IntN(s.keys)
		for _, i := range s.rand.Perm(min(1+s.rand.IntN(20), s.keys)) {
			key := keyAt((first + i) % s.keys)
			if s.rand.IntN(4) > 0 {
				txn.Put(key, s.anyValue(), lease.NoLease)
			}
			// Nested transactions can delete the key that they have just put.
			if s.rand.IntN(4) == 0 {
				txn.DeleteRange(key, nil)
			}
		}
		txn.End()
	case n < 197:
		s.db.ForceCommit()
	case n < 199:
		if _, err := s.kv.Compact(traceutil.TODO(), max(s.kv.Rev()-s.rand.Int64N(60), 1)); !errors.Is(err, mvcc.ErrCompacted) {
			check(s.t, err)
		}
	default:
		check(s.t, s.db.Defrag())
	}
}

func (s *store) changeSome(most int) {
	for range s.rand.IntN(most + 1) {
		s.change()
	}
}

// anyRange favours a few ranges, so that their counts are remembered.
func (s *store) anyRange() (key, end []byte) {
	switch s.rand.IntN(8) {
	case 0:
		return s.anyKey(), s.anyKey()
	case 1:
		return s.anyKey(), []byte{0}
	case 2:
		return []byte{0}, []byte{0}
	case 3:
		return []byte("/b/"), []byte("/b0")
	}
	return []byte("/a/"), []byte("/a0")
}

// bill is a Meter without a limit.
type bill struct{ keys, bytes int }

func (b *bill) Spend(keys, bytes int) error {
	b.keys, b.bytes = b.keys+keys, b.bytes+bytes
	return nil
}
