package backup

import (
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
)

// Each visits the keys that exist in the snapshot and that match accepts, in order. Only one value is in memory at a time.
func (s *Snapshot) Each(match func(key []byte) bool, visit func(*mvccpb.KeyValue) error) error {
	data, err := unix.Mmap(int(s.file.Fd()), 0, int(s.Size), unix.PROT_READ, unix.MAP_SHARED)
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
		for _, key := range slices.Sorted(maps.Keys(current)) {
			var kv mvccpb.KeyValue
			if err == nil {
				err = proto.Unmarshal(current[key], &kv)
			}
			if err == nil {
				err = visit(&kv)
			}
		}
		return err
	})
}
