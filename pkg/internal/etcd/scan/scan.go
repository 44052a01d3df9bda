// Package scan reads all of a running member's records without holding up a request, and derives the hashes from them.
// etcd's own scans hold a lock that every read and every write needs.
package scan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/encoding/protowire"
)

const pageRecords = 256

// Store is a running etcd.
type Store interface {
	KV() mvcc.WatchableKV
	Backend() backend.Backend
}

// View is the database at one moment. Do not call etcd before Close: a second read would deadlock with a defragmentation.
type View struct {
	backend.ReadTx
	// Newest is the latest revision. Compacted is the oldest that is kept, or -1 before the first compaction.
	Newest, Compacted int64
	// finished is the last compaction whose records have all been deleted.
	finished int64
	// slice is how long a scan works between two rests.
	slice time.Duration
}

// Open returns a view that holds no write up.
func Open(etcd Store) View {
	v := View{Newest: etcd.KV().Rev(), Compacted: -1, finished: -1, slice: slice}
	v.ReadTx = etcd.Backend().ConcurrentReadTx()
	if finished, found := mvcc.UnsafeReadFinishedCompact(v); found {
		v.Compacted, v.finished = finished, finished
	}
	if scheduled, found := mvcc.UnsafeReadScheduledCompact(v); found {
		v.Compacted = max(v.Compacted, scheduled)
	}
	return v
}

// Close releases the view.
func (v View) Close() { v.RUnlock() }

// Record is an entry of etcd's key bucket. Its bytes are valid until the view is closed.
type Record struct {
	// At is the revision as etcd stores it, and Data the encoded KeyValue.
	At, Data []byte
}

// Revision decodes At.
func (r Record) Revision() mvcc.Revision { return mvcc.BytesToRev(r.At) }

// Deletes reports whether the record is a tombstone.
func (r Record) Deletes() bool { return mvcc.IsTombstone(r.At) }

// Key is the record's first field. Decoding the whole record would copy its value.
func (r Record) Key() []byte {
	_, _, tag := protowire.ConsumeTag(r.Data)
	key, _ := protowire.ConsumeBytes(r.Data[max(tag, 0):])
	return key
}

// Creates reports whether the record is a key's first version.
func (r Record) Creates() bool {
	const versionField = 4
	for data := r.Data; ; {
		field, kind, n := protowire.ConsumeTag(data)
		if n < 0 {
			return false
		}
		if field == versionField {
			version, _ := protowire.ConsumeVarint(data[n:])
			return version == 1
		}
		data = data[n+max(protowire.ConsumeFieldValue(field, kind, data[n:]), 0):]
	}
}

// RevisionKey returns where that revision's records begin in the key bucket.
func RevisionKey(main int64) []byte {
	return mvcc.RevToBytes(mvcc.Revision{Main: main}, mvcc.NewRevBytes())
}

// StoreEnd converts the end of a range from the API's form to the store's, where nil means one key and empty means no end.
func StoreEnd(end []byte) []byte {
	switch {
	case len(end) == 0:
		return nil
	case bytes.Equal(end, []byte{0}):
		return []byte{}
	}
	return end
}

// ErrUnreadable is in the error for a database whose pages are damaged.
var ErrUnreadable = errors.New("the database is unreadable")

// Read calls read with a view, which it then closes.
func Read(etcd Store, read func(View) error) error {
	return guard(func() error {
		view := Open(etcd)
		defer view.Close()
		return read(view)
	})
}

// guard keeps damaged pages from ending the member, which may be able to serve everything else.
func guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrUnreadable, cause)
		}
	}()
	return read()
}

// Stored visits the records of the revisions after one and up to another, in order. It pauses for other work.
func (v View) Stored(ctx context.Context, after, upTo int64, visit func(Record)) error {
	return guard(func() error {
		pace, visited := pacer{slice: v.slice, since: time.Now()}, 0
		for r := range v.Records(after, upTo) {
			visit(r)
			pace.did(len(r.Data))
			if visited++; visited%pageRecords == 0 && ctx.Err() != nil {
				break
			}
		}
		return ctx.Err()
	})
}

// Records yields the same records as Stored, without a pause. Use it inside Read, which catches damaged pages.
func (v View) Records(after, upTo int64) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		from, end := RevisionKey(max(after+1, 0)), RevisionKey(upTo+1)
		// etcd puts its buffered writes into every page, ahead of older records. A page of one shows where they begin.
		first, _ := v.UnsafeRange(schema.Key, from, end, 1)
		if len(first) == 0 {
			return
		}
		for _, span := range [][2][]byte{{from, first[0]}, {first[0], end}} {
			for page := v.page(span[0], span[1], pageRecords); len(page) > 0; page = v.page(append(slices.Clip(page[len(page)-1].At), 0), span[1], pageRecords) {
				for _, r := range page {
					if !yield(r) {
						return
					}
				}
			}
		}
	}
}

// FirstPut returns the record of the revision's first change, if that is a put and is still stored.
func (v View) FirstPut(revision int64) (Record, bool) {
	keys, values := v.UnsafeRange(schema.Key, RevisionKey(revision), nil, 0)
	if len(keys) == 0 {
		return Record{}, false
	}
	return Record{keys[0], values[0]}, true
}

// Changes returns the first records of one revision.
func (v View) Changes(revision int64, limit int) []Record {
	return v.page(RevisionKey(revision), RevisionKey(revision+1), limit)
}

func (v View) page(from, end []byte, limit int) []Record {
	keys, values := v.UnsafeRange(schema.Key, from, end, int64(limit))
	page := make([]Record, 0, len(keys))
	for i, at := range keys {
		// Just after a commit, etcd returns the last records twice: from the file, and from its cached write buffer.
		if len(page) == 0 && bytes.Compare(at, from) >= 0 || len(page) > 0 && bytes.Compare(at, page[len(page)-1].At) > 0 {
			page = append(page, Record{at, values[i]})
		}
	}
	return page
}

// Kept visits the records up to a revision that a compaction to floor leaves, whether or not that has happened or finished.
// So two members with the same data visit the same records.
func (v View) Kept(ctx context.Context, floor, revision int64, visit func(Record)) error {
	switch {
	case floor < v.Compacted || revision < floor:
		return mvcc.ErrCompacted
	case revision > v.Newest:
		return mvcc.ErrFutureRev
	}
	last, seed := map[uint64]mvcc.Revision{}, maphash.MakeSeed()
	unfinished := v.finished < floor
	if unfinished {
		if err := v.Stored(ctx, -1, floor, func(r Record) { last[maphash.Bytes(seed, r.Key())] = r.Revision() }); err != nil {
			return err
		}
	}
	return v.Stored(ctx, -1, revision, func(r Record) {
		at := r.Revision()
		if at.Main > floor || !r.Deletes() && (!unfinished || last[maphash.Bytes(seed, r.Key())] == at) {
			visit(r)
		}
	})
}
