// Package ranges reads ranges of keys, counts them, and reads their history, with the same results as etcd's own code.
//
// etcd counts all of a range for each page of it, decodes every record only to encode it again, and holds locks that writes
// need for as long as that takes. This package remembers counts, copies the stored records, and works in short steps.
// Its caller makes a read linearizable. docs/design/load.md has the argument for its results.
package ranges

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/etcdserver/txn"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/utils/lru"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
)

const (
	// A step holds the index's lock for so many keys. The first is shorter, because a small read takes no turn.
	// etcd is asked for one more, which then just fills the slices that it doubles.
	firstStepKeys, stepKeys = 127, 511
	// kvsField is the number of RangeResponse.Kvs.
	kvsField = 2
)

// Meter is told what a read is about to cost, and ends the read by returning an error.
type Meter interface {
	Spend(keys, bytes int) error
}

// Sink collects the encoded keys of a RangeResponse.
type Sink interface {
	Append([]byte)
}

// Reader reads one member's store.
type Reader struct {
	store  scan.Store
	counts *lru.Cache
}

// New returns a Reader that has counted nothing yet.
func New(store scan.Store) *Reader { return &Reader{store: store, counts: lru.New(rememberedCounts)} }

// Usual reports whether a Cursor can serve the request. It leaves single keys, sorting and filters to etcd.
func Usual(req *pb.RangeRequest) bool {
	return len(req.Key) > 0 && len(req.RangeEnd) > 0 && req.SortTarget == pb.RangeRequest_KEY && inKeyOrder(req)
}

// inKeyOrder reports whether etcd stops at the request's limit. Otherwise it first reads the whole range.
func inKeyOrder(req *pb.RangeRequest) bool {
	return txn.IsDefaultOrdering(req.SortTarget, req.SortOrder) && !txn.HasRevisionFilters(req)
}

// Covers reports whether the request's range has that key.
func Covers(req *pb.RangeRequest, key []byte) bool {
	return contains(req.Key, scan.StoreEnd(req.RangeEnd), key)
}

func after(key []byte) []byte { return append(slices.Clip(key), 0) }

// Cursor is a position in a range, at one revision. A copy of it can be used to read from there again.
type Cursor struct {
	reader         *Reader
	first, at, end []byte
	keysOnly       bool
	// revision is the one that is read, and newest the store's when the cursor was opened.
	revision, newest int64
	// taken counts the keys behind the cursor, and left those that the limit still allows.
	taken, left int64
	// bytes is the size of the records behind the cursor.
	bytes int64
	// exhausted means that the range has no further key.
	exhausted bool
}

// Open returns a cursor at the start of the request's range.
func (r *Reader) Open(req *pb.RangeRequest) (Cursor, error) {
	c := Cursor{reader: r, first: req.Key, at: req.Key, end: scan.StoreEnd(req.RangeEnd), keysOnly: req.KeysOnly, left: req.Limit}
	if req.CountOnly {
		c.left = 0
	} else if c.left <= 0 {
		c.left = math.MaxInt64
	}
	view := r.store.KV().Read(mvcc.SharedBufReadTxMode, traceutil.TODO())
	defer view.End()
	c.revision, c.newest = req.Revision, view.Rev()
	switch {
	case c.revision <= 0:
		c.revision = c.newest
	case c.revision > c.newest:
		return c, mvcc.ErrFutureRev
	case c.revision < view.FirstRev():
		return c, mvcc.ErrCompacted
	}
	return c, nil
}

// Done reports whether the cursor has reached the limit, or the end of the range.
func (c *Cursor) Done() bool { return c.exhausted || c.left == 0 }

// Read encodes the next keys as the field of a RangeResponse, until the cursor is done or has passed so many bytes.
func (c *Cursor) Read(ctx context.Context, meter Meter, sink Sink, bytes int64) error {
	prefix := protowire.AppendTag(make([]byte, 0, 16), kvsField, protowire.BytesType)
	return c.visit(ctx, meter, bytes, func(record []byte) {
		sink.Append(protowire.AppendVarint(prefix, uint64(len(record))))
		sink.Append(record)
	})
}

// Summary returns the rest of the reply once the cursor is done. Its header has only the revision.
func (c *Cursor) Summary(ctx context.Context, meter Meter) (*pb.RangeResponse, error) {
	reply := &pb.RangeResponse{Header: &pb.ResponseHeader{Revision: c.newest}, Count: c.taken}
	if c.exhausted {
		return reply, nil
	}
	total, err := c.reader.count(ctx, meter, c.first, c.end, c.revision)
	if err != nil {
		return nil, err
	}
	// More comes from the index and not from a count, so no mistake in a count could cut a list short.
	if reply.Count, reply.More = total, c.taken > 0; reply.More {
		c.reader.remember(c.at, c.end, tally{c.revision, total - c.taken})
	}
	return reply, nil
}

// errEnough ends a visit that has passed its bytes.
var errEnough = errors.New("enough has been read")

// visit passes encoded KeyValues to take, which must not keep them.
func (c *Cursor) visit(ctx context.Context, meter Meter, bytes int64, take func(record []byte)) error {
	for bytes > 0 && !c.Done() {
		size := int64(firstStepKeys)
		if c.taken > 0 {
			size = min(bytes/(c.bytes/c.taken), stepKeys-1) + 1
		}
		keys, last, err := c.window(ctx, meter, min(size, c.left))
		if err != nil {
			return err
		}
		taken := 0
		err = c.load(ctx, meter, keys, func(record []byte) error {
			if err := meter.Spend(0, len(record)); err != nil {
				return err
			}
			take(record)
			taken, c.bytes = taken+1, c.bytes+int64(len(record))
			if bytes -= int64(len(record)); bytes <= 0 {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			return err
		}
		if taken > 0 {
			c.at, c.taken, c.left = after(keys[taken-1].Key), c.taken+int64(taken), c.left-int64(taken)
		}
		c.exhausted = last && taken == len(keys)
	}
	return nil
}

// window returns up to so many of the next keys without their values, and whether they are the last of the range.
func (c *Cursor) window(ctx context.Context, meter Meter, size int64) (keys []*mvccpb.KeyValue, last bool, err error) {
	for from := c.at; ; from = after(keys[len(keys)-1].Key) {
		step := min(size-int64(len(keys)), stepKeys)
		found, err := c.reader.store.KV().Range(ctx, from, c.end, mvcc.RangeOptions{Rev: c.revision, Limit: step + 1, FastKeysOnly: true})
		if err != nil {
			return nil, false, err
		}
		n := min(len(found.KVs), int(step))
		if err := cmp.Or(ctx.Err(), meter.Spend(n, 0)); err != nil {
			return nil, false, err
		}
		if keys, last = append(keys, found.KVs[:n]...), n == len(found.KVs); last || int64(len(keys)) == size {
			return keys, last, nil
		}
	}
}

// Measure spends what etcd itself would for the request, without holding any of it.
func (r *Reader) Measure(ctx context.Context, meter Meter, req *pb.RangeRequest) error {
	loaded := &pb.RangeRequest{Key: req.Key, RangeEnd: req.RangeEnd, Revision: req.Revision, CountOnly: req.CountOnly}
	loaded.KeysOnly = req.KeysOnly && req.SortTarget != pb.RangeRequest_VALUE
	if inKeyOrder(req) {
		loaded.Limit = req.Limit
	}
	c, err := r.Open(loaded)
	// A linearizable request may name a revision that this member reaches only later.
	if errors.Is(err, mvcc.ErrFutureRev) {
		c.revision, err = c.newest, nil
	}
	if err == nil {
		err = c.visit(ctx, meter, math.MaxInt64, func([]byte) {})
	}
	if err != nil {
		return err
	}
	summary, err := c.Summary(ctx, meter)
	if err != nil {
		return err
	}
	return meter.Spend(int(summary.Count-c.taken)/countedPerKey, 0)
}
