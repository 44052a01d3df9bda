package dbfile

import (
	"iter"
	"maps"
	"os"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
)

// Index holds keys that exist in a snapshot. Their values stay in the file until they are asked for.
type Index struct {
	keys    []string
	records map[string][]byte
}

// Keys returns them in order.
func (x Index) Keys() []string { return x.keys }

// Get returns nil for a key that the index lacks.
func (x Index) Get(key string) (*mvccpb.KeyValue, error) {
	record, found := x.records[key]
	if !found {
		return nil, nil
	}
	var kv mvccpb.KeyValue
	return &kv, proto.Unmarshal(record, &kv)
}

// Change is a put or a deletion of a key.
type Change struct {
	Key, Record []byte
	Deletes     bool
}

// View calls read with the keys that match accepts, as they are after the later changes, if there are any.
// The index is valid only in that goroutine, until read returns. Its keys stay valid.
func View(file *os.File, size int64, later iter.Seq[Change], match func(key []byte) bool, read func(Index) error) error {
	current := map[string][]byte{}
	apply := func(c Change) bool {
		switch {
		case !match(c.Key):
		case c.Deletes:
			delete(current, string(c.Key))
		default:
			current[string(c.Key)] = c.Record
		}
		return true
	}
	return Map(file, size, func(data []byte) error {
		err := walkKeys(data, func(revision, record []byte) {
			if key, _, ok := changes.Fields(record); ok {
				apply(Change{key, record, len(revision) > changes.RevisionLen})
			}
		})
		if err != nil {
			return err
		}
		if later != nil {
			later(apply)
		}
		keys := slices.AppendSeq(make([]string, 0, len(current)), maps.Keys(current))
		slices.Sort(keys)
		return read(Index{keys, current})
	})
}

// Walk visits the records of the key bucket, in the order of their revisions. Their bytes are valid during the visit.
func Walk(file *os.File, size int64, visit func(revision, record []byte)) error {
	return Map(file, size, func(data []byte) error { return walkKeys(data, visit) })
}

func walkKeys(data []byte, visit func(revision, record []byte)) error {
	_, err := walkPages(data, func(bucket string) visitor {
		holdsKeys := bucket == schema.Key.String()
		return func(revision, record []byte) error {
			if holdsKeys {
				visit(revision, record)
			}
			return nil
		}
	})
	return err
}
