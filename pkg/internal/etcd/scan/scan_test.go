package scan

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// store is etcd's own storage layer, which commits only when a test says so.
type store struct {
	kv mvcc.WatchableKV
	db backend.Backend
}

func (s store) KV() mvcc.WatchableKV     { return s.kv }
func (s store) Backend() backend.Backend { return s.db }

func newStore(t *testing.T, compaction mvcc.StoreConfig) store {
	cfg := backend.DefaultBackendConfig(zap.NewNop())
	cfg.Path, cfg.BatchInterval, cfg.UnsafeNoFsync, cfg.MmapSize = filepath.Join(t.TempDir(), "db"), time.Hour, true, 64<<20
	db := backend.New(cfg)
	s := store{mvcc.New(zap.NewNop(), db, &lease.FakeLessor{}, compaction), db}
	t.Cleanup(func() {
		if err := errors.Join(s.kv.Close(), db.Close()); err != nil {
			t.Error(err)
		}
	})
	return s
}

// write makes the same changes in each store for the same seed. Some transactions change several keys.
func (s store) write(seed uint64, transactions, keys int) {
	r := rand.New(rand.NewPCG(seed, 0))
	for range transactions {
		txn := s.kv.Write(traceutil.TODO())
		first := r.IntN(keys)
		for i := range min(1+r.IntN(3), keys) {
			if key := fmt.Append(nil, "/key/", (first+i)%keys); r.IntN(3) == 0 {
				txn.DeleteRange(key, nil)
			} else {
				txn.Put(key, fmt.Append(nil, r.Uint64()), lease.NoLease)
			}
		}
		txn.End()
	}
}

func (s store) compact(t *testing.T, revision int64) (done <-chan struct{}) {
	t.Helper()
	done, err := s.kv.Compact(traceutil.TODO(), revision)
	if err != nil {
		t.Fatal(err)
	}
	return done
}

func TestHashKVIsEtcdsOwn(t *testing.T) {
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 1))
		s, keys, compacted := newStore(t, mvcc.StoreConfig{CompactionSleepInterval: time.Microsecond}), []int{1, 4, 300}[seed%3], int64(0)
		for step := range uint64(8) {
			s.write(seed<<8+step, 1+r.IntN(3*keys), keys)
			switch newest := s.kv.Rev(); r.IntN(3) {
			case 0:
				s.kv.Commit()
			case 1:
				if newest > compacted {
					compacted += 1 + r.Int64N(newest-compacted)
					<-s.compact(t, compacted)
				}
			}
			for _, revision := range []int64{0, compacted - 1, compacted, compacted + r.Int64N(s.kv.Rev()-compacted+1), s.kv.Rev() + 1} {
				// etcd's hash commits the buffered writes, so it comes second.
				got, _, err := HashKV(t.Context(), s, max(revision, 0))
				want, _, wantErr := s.kv.HashStorage().HashByRev(max(revision, 0))
				if !errors.Is(err, wantErr) || err == nil && got != want {
					t.Fatalf("seed %d, step %d, revision %d: got %+v (%v), and etcd %+v (%v)", seed, step, revision, got, err, want, wantErr)
				}
			}
		}
	}
}

func sums(t *testing.T, s store, req state.SumsRequest) state.Sums {
	t.Helper()
	got, err := Sums(t.Context(), s, req)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// A difference here would be a false alarm.
func TestEqualDataHasEqualSumsHoweverFarItIsCommittedOrCompacted(t *testing.T) {
	for seed := range uint64(30) {
		never, finished := newStore(t, mvcc.StoreConfig{}), newStore(t, mvcc.StoreConfig{CompactionSleepInterval: time.Microsecond})
		underWay := newStore(t, mvcc.StoreConfig{CompactionBatchLimit: 100, CompactionSleepInterval: time.Hour})
		all := []store{never, finished, underWay}
		for _, s := range all {
			s.write(seed, 600, 50)
		}
		req := state.SumsRequest{Floor: never.kv.Rev() - int64(seed), Revision: never.kv.Rev()}
		<-finished.compact(t, req.Floor)
		underWay.compact(t, req.Floor)
		for i, s := range all {
			s.write(seed+1, 20*i, 50)
			if !slices.Equal(sums(t, s, req).Buckets, sums(t, never, req).Buckets) {
				t.Fatalf("seed %d: store %d differs", seed, i)
			}
		}
	}
}

func TestSumsShowWhichRecordDiffers(t *testing.T) {
	sound, damaged := newStore(t, mvcc.StoreConfig{}), newStore(t, mvcc.StoreConfig{})
	for _, s := range []store{sound, damaged} {
		s.write(1, 2000, 500)
		s.kv.Put([]byte("/secret"), []byte("right"), lease.NoLease)
		s.kv.Commit()
	}
	req, tx := state.SumsRequest{Floor: -1, Revision: sound.kv.Rev()}, damaged.db.BatchTx()
	tx.LockOutsideApply()
	_, records := tx.UnsafeRange(schema.Key, RevisionKey(req.Revision), nil, 0)
	tx.UnsafePut(schema.Key, RevisionKey(req.Revision), []byte(strings.Replace(string(records[0]), "right", "rifht", 1)))
	tx.Unlock()
	damaged.kv.Commit()

	theirs := sums(t, damaged, req).Buckets
	for bucket, sum := range sums(t, sound, req).Buckets {
		if sum != theirs[bucket] {
			req.List = append(req.List, bucket)
		}
	}
	right := sums(t, sound, req).Records
	wrong := slices.DeleteFunc(sums(t, damaged, req).Records, func(r state.RecordSum) bool {
		return slices.ContainsFunc(right, func(other state.RecordSum) bool { return other.Sum == r.Sum })
	})
	if len(req.List) != 1 || len(wrong) != 1 || string(wrong[0].Key) != "/secret" {
		t.Errorf("the buckets %v differ, in %v", req.List, wrong)
	}
}

func TestAScanHoldsUpNoRequest(t *testing.T) {
	s := newStore(t, mvcc.StoreConfig{CompactionSleepInterval: time.Microsecond})
	s.write(1, 1000, 100)
	v, visited, stillVisited := Open(s), 0, 0
	defer v.Close()
	err := v.Kept(t.Context(), -1, v.Newest, func(Record) {
		// With any lock held, this would never return.
		if visited++; visited == 10 {
			s.write(2, 100, 100)
			<-s.compact(t, s.kv.Rev())
		}
	})
	err = errors.Join(err, v.Kept(t.Context(), -1, v.Newest, func(Record) { stillVisited++ }))
	if err != nil || visited < 1000 || visited != stillVisited {
		t.Errorf("it saw %d records, and then %d (%v)", visited, stillVisited, err)
	}
}
