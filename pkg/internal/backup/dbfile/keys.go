package dbfile

import (
	"fmt"
	"maps"
	"os"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"golang.org/x/sys/unix"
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

// View calls read with the keys that match accepts. The index is valid only in that goroutine, until read returns.
func View(file *os.File, size int64, match func(key []byte) bool, read func(Index) error) error {
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("the snapshot cannot be mapped into memory: %w", err)
	}
	defer func() { _ = unix.Munmap(data) }()
	return readMapped(func() error {
		current := map[string][]byte{}
		_, err := walkPages(data, func(bucket string) visitor {
			return func(revision, record []byte) error {
				if bucket != schema.Key.String() {
					return nil
				}
				if key, _, ok := changes.Fields(record); ok && match(key) && len(revision) > revisionLen {
					delete(current, string(key))
				} else if ok && match(key) {
					current[string(key)] = record
				}
				return nil
			}
		})
		if err != nil {
			return err
		}
		return read(Index{slices.Sorted(maps.Keys(current)), current})
	})
}
