// Package ranges reads ranges of keys, counts them, and reads their history, with the same results as etcd's own code.
//
// etcd counts all of a range for each page of it, decodes every record only to encode it again, and holds locks that writes
// need for as long as that takes. This package remembers counts, copies the stored records, and works in short steps.
// Its caller makes a read linearizable. docs/design/load.md has the argument for its results.
package ranges

import (
	"bytes"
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
	"google.golang.org/protobuf/proto"
	"k8s.io/utils/lru"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
)

const (
	// A step holds the index's lock for so many keys. The first is shorter, because a small read takes no turn.
	// etcd is asked for one more, which then just fills the slices that it doubles.
	firstStepKeys, stepKeys = 127, 511
	// decodedKeys is how many keys etcd reads at once where their records cannot be found directly.
	decodedKeys = 16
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

// Usual reports whether Range can serve the request. It leaves single keys, sorting and filters to etcd.
func Usual(req *pb.RangeRequest) bool {
	return len(req.Key) > 0 && len(req.RangeEnd) > 0 && req.SortTarget == pb.RangeRequest_KEY && inKeyOrder(req)
}

// inKeyOrder reports whether etcd stops at the request's limit. Otherwise it first reads the whole range.
func inKeyOrder(req *pb.RangeRequest) bool {
	return txn.IsDefaultOrdering(req.SortTarget, req.SortOrder) && !txn.HasRevisionFilters(req)
}

// endOf converts the end of a range from the API's form to the store's, where nil means one key and empty means no end.
func endOf(end []byte) []byte {
	switch {
	case len(end) == 0:
		return nil
	case bytes.Equal(end, []byte{0}):
		return []byte{}
	}
	return end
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
	// exhausted means that the range has no further key.
	exhausted bool
}

// Open returns a cursor at the start of the request's range.
func (r *Reader) Open(req *pb.RangeRequest) (Cursor, error) {
	c := Cursor{reader: r, first: req.Key, at: req.Key, end: endOf(req.RangeEnd), keysOnly: req.KeysOnly, left: req.Limit}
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
func (c *Cursor) Read(ctx context.Context, meter Meter, sink Sink, bytes int) error {
	prefix := protowire.AppendTag(make([]byte, 0, 16), kvsField, protowire.BytesType)
	return c.visit(ctx, meter, func(record []byte) bool {
		sink.Append(protowire.AppendVarint(prefix, uint64(len(record))))
		sink.Append(record)
		bytes -= len(record)
		return bytes > 0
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

// visit passes encoded KeyValues to take, until the cursor is done or take returns false. They are valid only during the call.
func (c *Cursor) visit(ctx context.Context, meter Meter, take func(record []byte) bool) error {
	for size, wanted := int64(firstStepKeys), true; wanted && !c.Done(); size = stepKeys {
		keys, last, err := c.index(ctx, min(size, c.left))
		if err != nil {
			return err
		}
		taken := 0
		err = c.load(ctx, keys, func(record []byte) (bool, error) {
			if err := meter.Spend(1, len(record)); err != nil {
				return false, err
			}
			taken++
			wanted = take(record)
			return wanted, nil
		})
		if err != nil {
			return err
		}
		if taken > 0 {
			c.at, c.taken, c.left = after(keys[taken-1].Key), c.taken+int64(taken), c.left-int64(taken)
		}
		c.exhausted = last && taken == len(keys)
	}
	return nil
}

// index returns up to so many keys without their values, and whether they are the last of the range.
func (c *Cursor) index(ctx context.Context, limit int64) (keys []*mvccpb.KeyValue, last bool, err error) {
	if err := ctx.Err(); err != nil {
		return nil, false, err
	}
	found, err := c.reader.store.KV().Range(ctx, c.at, c.end, mvcc.RangeOptions{Rev: c.revision, Limit: limit + 1, FastKeysOnly: true})
	if err != nil {
		return nil, false, err
	}
	n := min(len(found.KVs), int(limit))
	return found.KVs[:n], n == len(found.KVs), nil
}

// load passes each key's record to take, until that returns false or an error.
func (c *Cursor) load(ctx context.Context, keys []*mvccpb.KeyValue, take func(record []byte) (bool, error)) (err error) {
	wanted := true
	encode := func(decoded []*mvccpb.KeyValue) {
		var record []byte
		for i := 0; i < len(decoded) && wanted && err == nil; i++ {
			if record, err = (proto.MarshalOptions{}).MarshalAppend(record[:0], decoded[i]); err == nil {
				wanted, err = take(record)
			}
		}
	}
	if c.keysOnly {
		encode(keys)
		return err
	}
	for len(keys) > 0 && wanted && err == nil {
		err = scan.Read(c.reader.store, func(view scan.View) (err error) {
			for ; len(keys) > 0 && wanted && err == nil; keys = keys[1:] {
				record, found := view.FirstPut(keys[0].ModRevision)
				if !found || !bytes.Equal(record.Key(), keys[0].Key) {
					break
				}
				wanted, err = take(record.Data)
			}
			return err
		})
		if len(keys) == 0 || !wanted || err != nil {
			break
		}
		// The key was not its transaction's first change, or it has just been compacted. Only etcd's index can tell.
		some := keys[:min(len(keys), decodedKeys)]
		var found *mvcc.RangeResult
		found, err = c.reader.store.KV().Range(ctx, some[0].Key, after(some[len(some)-1].Key), mvcc.RangeOptions{Rev: c.revision})
		if err == nil {
			encode(found.KVs)
			keys = keys[len(some):]
		}
	}
	return err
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
		err = c.visit(ctx, meter, func([]byte) bool { return true })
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
