package changes

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// batchBytes ends a batch after the revision that passes it.
	batchBytes = 1 << 20
	// maxBatch can be passed only by one deletion of some 100,000 keys. That is left to a new snapshot.
	maxBatch = 8 << 20
	// revisionsAtOnce keeps the slices of one read short.
	revisionsAtOnce = 64
)

// Store is a running etcd.
type Store interface {
	KV() mvcc.WatchableKV
	Backend() backend.Backend
}

// open returns a view of the database that holds no write up, with its newest and its compacted revision. A watch would not
// do: one that has fallen behind makes etcd load every later event again and again, under the lock that writes need.
func open(etcd Store) (tx backend.ReadTx, newest, compacted int64) {
	view := etcd.KV().Read(mvcc.SharedBufReadTxMode, traceutil.TODO())
	newest = view.Rev()
	view.End()
	tx = etcd.Backend().ConcurrentReadTx()
	// Asked afterwards, this covers any compaction whose work the view may show.
	view = etcd.KV().Read(mvcc.SharedBufReadTxMode, traceutil.TODO())
	defer view.End()
	return tx, newest, view.FirstRev()
}

func revisionBytes(main int64) []byte {
	return mvcc.RevToBytes(mvcc.Revision{Main: main}, mvcc.NewRevBytes())
}

// Read returns the next revisions, each lease before the first key that has it.
func Read(etcd Store, from int64) (state.Changes, error) {
	tx, newest, compacted := open(etcd)
	defer tx.RUnlock()
	batch, leases := state.Changes{Newest: newest}, map[int64]bool{0: true}
	if from > 0 && from <= compacted {
		return state.Changes{Newest: newest, Resume: compacted + 1}, nil
	}
	for next := from; next > 0 && next <= newest && len(batch.Records) < batchBytes; next = batch.Last + 1 {
		revisions, records := tx.UnsafeRange(schema.Key, revisionBytes(next), revisionBytes(min(next+revisionsAtOnce, newest+1)), 0)
		if len(revisions) == 0 {
			return batch, fmt.Errorf("the database lacks revision %d", next)
		}
		for i, revision := range revisions {
			main := mvcc.BytesToRev(revision).Main
			// Just after a commit, etcd returns the last records twice: from the file, and from its cached write buffer.
			if i > 0 && bytes.Compare(revision, revisions[i-1]) <= 0 || main != batch.Last && len(batch.Records) >= batchBytes {
				break
			}
			if main > max(batch.Last+1, from) {
				return batch, fmt.Errorf("the database lacks the revision before %d", main)
			}
			batch.Last = main
			if _, lease, _ := Fields(records[i]); !leases[lease] {
				leases[lease] = true
				if _, granted := tx.UnsafeRange(schema.Lease, number(lease), nil, 0); len(granted) > 0 {
					batch.Records = appendRecord(batch.Records, Lease, number(lease), granted[0])
				}
			}
			kind := Put
			if mvcc.IsTombstone(revision) {
				kind = Deletion
			}
			if batch.Records = appendRecord(batch.Records, kind, revision, records[i]); len(batch.Records) > maxBatch {
				return state.Changes{Newest: newest, Resume: batch.Last + 1}, nil
			}
		}
	}
	return batch, nil
}

// Hash reads the whole database for the Sum of its key space at that revision. etcd's HashKV would hold up writes meanwhile.
func Hash(ctx context.Context, etcd Store, revision int64) (uint64, error) {
	tx, newest, compacted := open(etcd)
	defer tx.RUnlock()
	if revision < compacted || revision > newest {
		return 0, errors.New("the member does not have that revision")
	}
	keys := NewKeySpace()
	err := tx.UnsafeForEach(schema.Key, func(at, record []byte) error {
		if mvcc.BytesToRev(at).Main <= revision {
			keys.Apply(at, record)
		}
		return ctx.Err()
	})
	return keys.Sum, err
}
