package changes

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/cespare/xxhash/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// batchBytes ends a batch after the revision that passes it.
	batchBytes = 1 << 20
	// maxBatch can be passed only by one deletion of some five million keys. That is left to a new snapshot.
	maxBatch = 512 << 20
	// revisionsAtOnce keeps the slices of one read short.
	revisionsAtOnce = 64
)

// Read returns the next revisions, each lease before the first key that has it.
func Read(etcd scan.Store, from int64) (state.Changes, error) {
	// A watch would not do: one that has fallen behind makes etcd load every later event again and again, under the lock that writes need.
	tx := scan.Open(etcd)
	defer tx.Close()
	newest, compacted := tx.Newest, tx.Compacted
	batch, leases := state.Changes{Newest: newest}, map[int64]bool{0: true}
	if from > 0 && from <= compacted {
		return state.Changes{Newest: newest, Resume: compacted + 1}, nil
	}
	for next := from; next > 0 && next <= newest && len(batch.Records) < batchBytes; next = batch.Last + 1 {
		revisions, records := tx.UnsafeRange(schema.Key, scan.RevisionKey(next), scan.RevisionKey(min(next+revisionsAtOnce, newest+1)), 0)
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
			if main != batch.Last {
				batch.Last, batch.Sum = main, fingerprint(revision, records[i])
			}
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

func fingerprint(revision, record []byte) uint64 {
	return xxhash.Sum64(revision) ^ xxhash.Sum64(record)
}

// TipAt returns the tip at that revision, or the newest for 0. Its sum is unknown if the member does not have that record.
func TipAt(etcd scan.Store, revision int64) state.Tip {
	tx := scan.Open(etcd)
	defer tx.Close()
	tip := state.Tip{Revision: cmp.Or(revision, tx.Newest)}
	if revisions, records := tx.UnsafeRange(schema.Key, scan.RevisionKey(tip.Revision), scan.RevisionKey(tip.Revision+1), 1); len(revisions) > 0 && mvcc.BytesToRev(revisions[0]).Sub == 0 {
		tip.Sum = fingerprint(revisions[0], records[0])
	}
	return tip
}

// Holds reports whether the tip may be in the member's past. The member must be current.
func Holds(etcd scan.Store, tip state.Tip) bool {
	own := TipAt(etcd, tip.Revision)
	return tip.Revision <= etcd.KV().Rev() && (tip.Sum == 0 || own.Sum == 0 || own.Sum == tip.Sum)
}

// Hash reads the whole database for the Sum of its key space at that revision.
func Hash(ctx context.Context, etcd scan.Store, revision int64) (uint64, error) {
	view := scan.Open(etcd)
	defer view.Close()
	keys := NewKeySpace()
	err := view.Kept(ctx, view.Compacted, revision, func(r scan.Record) { keys.Apply(r.At, r.Data) })
	return keys.Sum, err
}
