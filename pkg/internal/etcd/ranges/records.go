package ranges

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
)

// This file finds the stored records of keys, which are already encoded as the KeyValues of a reply.

const (
	// The index does not say which change of its revision a key was. For each key, so many of them are searched.
	changesPerKey = 8
	// decodedKeys is how many keys etcd reads at once where that search fails.
	decodedKeys = 32
)

// load passes each key's record to take, until that returns an error.
func (c *Cursor) load(ctx context.Context, meter Meter, keys []*mvccpb.KeyValue, take func(record []byte) error) error {
	if c.keysOnly || len(keys) == 0 {
		return encode(keys, take)
	}
	var found bool
	err := scan.Read(c.reader.store, func(view scan.View) (err error) {
		var records [][]byte
		records, found = lookUp(view, keys)
		for i := 0; i < len(records) && err == nil; i++ {
			err = take(records[i])
		}
		return err
	})
	if found || err != nil {
		return err
	}
	// A key was part of a large transaction, or has just been compacted. Only etcd's index can tell which.
	// etcd decodes values before their size is known, so this must cost too much for a read that takes no turn.
	if err := meter.Spend(stepKeys, 0); err != nil {
		return err
	}
	for some := range slices.Chunk(keys, decodedKeys) {
		decoded, err := c.reader.store.KV().Range(ctx, some[0].Key, after(some[len(some)-1].Key), mvcc.RangeOptions{Rev: c.revision})
		if err == nil {
			err = encode(decoded.KVs, take)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func encode(decoded []*mvccpb.KeyValue, take func(record []byte) error) (err error) {
	var record []byte
	for i := 0; i < len(decoded) && err == nil; i++ {
		if record, err = (proto.MarshalOptions{}).MarshalAppend(record[:0], decoded[i]); err == nil {
			err = take(record)
		}
	}
	return err
}

// wanted is a key's revision, and its place in the window.
type wanted struct {
	revision int64
	place    int
}

// lookUp returns the records of all the keys, or of none. It searches in the order of the file, which brings the keys
// of one transaction together.
func lookUp(view scan.View, keys []*mvccpb.KeyValue) (records [][]byte, found bool) {
	order := make([]wanted, len(keys))
	for i, key := range keys {
		order[i] = wanted{key.ModRevision, i}
	}
	slices.SortFunc(order, func(a, b wanted) int { return cmp.Or(cmp.Compare(a.revision, b.revision), a.place-b.place) })
	records = make([][]byte, len(keys))
	for len(order) > 0 {
		revision, n := order[0].revision, 1
		for n < len(order) && order[n].revision == revision {
			n++
		}
		together, missing := order[:n], n
		// A revision has at most one put of a key.
		match := func(record scan.Record) {
			i, ok := slices.BinarySearchFunc(together, record.Key(), func(w wanted, key []byte) int {
				return bytes.Compare(keys[w.place].Key, key)
			})
			if ok && !record.Deletes() && records[together[i].place] == nil {
				records[together[i].place] = record.Data
				missing--
			}
		}
		if record, ok := view.FirstPut(revision); ok {
			match(record)
		}
		if missing > 0 {
			for _, record := range view.Changes(revision, n*changesPerKey) {
				match(record)
			}
		}
		if missing > 0 {
			return nil, false
		}
		order = order[n:]
	}
	return records, true
}
