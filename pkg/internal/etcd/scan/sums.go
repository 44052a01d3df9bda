package scan

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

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
	// The time of this thread is what the scan costs, however long it has to wait for the disk or for a core.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began := threadTime()

	v := Open(etcd)
	defer v.Close()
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
	sums.Cost = threadTime() - began
	return sums, err
}

func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used)
	return time.Duration(used.Nano())
}
