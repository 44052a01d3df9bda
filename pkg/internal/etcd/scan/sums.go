package scan

import (
	"context"
	"errors"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// buckets is how finely two members' sums show where they differ.
	buckets = 1024
	// maxListed and maxKey bound the reply that lists the records of some buckets.
	maxListed, maxKey = 20_000, 200
)

// Sums hashes every record that the request covers into the bucket of its revision.
func Sums(ctx context.Context, etcd Store, req state.SumsRequest) (state.Sums, error) {
	v := Open(etcd)
	defer v.Close()
	if req.Urgent {
		v.slice = urgentSlice
	}
	sums := state.Sums{Buckets: make([]uint64, buckets)}
	err := v.Kept(ctx, req.Floor, req.Revision, func(r Record) {
		at := r.Revision()
		bucket := int(uint64(at.Main+at.Sub) % buckets)
		// The product ties the data to its revision, which a plain sum would not.
		sum := (xxhash.Sum64(r.At) | 1) * xxhash.Sum64(r.Data)
		sums.Buckets[bucket] += sum
		if slices.Contains(req.List, bucket) && len(sums.Records) < maxListed {
			key := r.Key()
			sums.Records = append(sums.Records, state.RecordSum{Key: slices.Clone(key[:min(len(key), maxKey)]), Sum: sum})
		}
	})
	if errors.Is(err, ErrUnreadable) {
		sums, err = state.Sums{}, nil
	}
	return sums, err
}
