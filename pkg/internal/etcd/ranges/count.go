package ranges

import (
	"bytes"
	"context"

	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
)

const (
	// rememberedCounts and longestKey bound the memory of the counts at about 4 MiB.
	rememberedCounts, longestKey = 4096, 512
	// countedPerKey is how many keys or records can be counted in the time that it takes to read one.
	countedPerKey = 8
	// A range that has never been counted is walked in steps for smallCount keys. One with more may have any number,
	// and is taken to have unknownCount.
	smallCount, unknownCount = 2048, 1 << 20
)

// span is a range of keys in the store's form. An empty end means that it has none.
type span struct{ key, end string }

// tally is how many keys a range has at a revision, which never changes.
type tally struct{ revision, keys int64 }

func (r *Reader) remember(key, end []byte, t tally) {
	if end != nil && len(key) <= longestKey && len(end) <= longestKey {
		r.counts.Add(span{string(key), string(end)}, t)
	}
}

// count returns the number of keys in a range at a revision.
func (r *Reader) count(ctx context.Context, meter Meter, key, end []byte, revision int64) (keys int64, err error) {
	if remembered, ok := r.counts.Get(span{string(key), string(end)}); !ok || end == nil {
		keys, err = r.countFirst(ctx, meter, key, end, revision)
	} else if keys, ok, err = r.derive(meter, key, end, remembered.(tally), revision); !ok && err == nil {
		keys, err = r.countInIndex(ctx, meter, key, end, revision, remembered.(tally).keys)
	}
	if err == nil {
		r.remember(key, end, tally{revision, keys})
	}
	return keys, err
}

// derive corrects a remembered count by the creations and deletions between its revision and the wanted one. That costs
// a write nothing, unlike a watch.
func (r *Reader) derive(meter Meter, key, end []byte, then tally, revision int64) (keys int64, known bool, err error) {
	from, to := min(then.revision, revision), max(then.revision, revision)
	if from == to || to-from > then.keys {
		return then.keys, from == to, nil
	}
	var growth int64
	err = scan.Read(r.store, func(view scan.View) error {
		// A compaction deletes records up to its own revision, and none after it.
		if known = from >= view.Compacted; !known {
			return nil
		}
		visited := 0
		for record := range view.Records(from, to) {
			if visited++; visited%countedPerKey == 0 {
				if err := meter.Spend(1, 0); err != nil {
					return err
				}
			}
			switch {
			case !contains(key, end, record.Key()):
			case record.Deletes():
				growth--
			case record.Creates():
				growth++
			}
		}
		return nil
	})
	if revision < then.revision {
		growth = -growth
	}
	return then.keys + growth, known, err
}

func (r *Reader) countFirst(ctx context.Context, meter Meter, key, end []byte, revision int64) (int64, error) {
	c := Cursor{reader: r, at: key, end: end, revision: revision}
	keys, last, err := c.window(ctx, meter, smallCount)
	if err != nil || last {
		return int64(len(keys)), err
	}
	rest, err := r.countInIndex(ctx, meter, after(keys[len(keys)-1].Key), end, revision, unknownCount)
	return smallCount + rest, err
}

// countInIndex has etcd count about so many keys. That holds the index's lock throughout, but is several times as fast as steps.
func (r *Reader) countInIndex(ctx context.Context, meter Meter, key, end []byte, revision, about int64) (int64, error) {
	if err := meter.Spend(int(about/countedPerKey), 0); err != nil {
		return 0, err
	}
	found, err := r.store.KV().Range(ctx, key, end, mvcc.RangeOptions{Rev: revision, CountOnly: true})
	if err != nil {
		return 0, err
	}
	return int64(found.Count), nil
}

// contains reports whether a range in the store's form has that key.
func contains(first, end, key []byte) bool {
	if end == nil {
		return bytes.Equal(key, first)
	}
	return bytes.Compare(key, first) >= 0 && (len(end) == 0 || bytes.Compare(key, end) < 0)
}
