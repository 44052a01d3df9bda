package changes

import (
	"hash/maphash"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/encoding/protowire"
)

// A revision is stored as its main number (8 bytes), an underscore and its sub number (8). A deletion's ends in a "t".
const revisionLen = 17

// KeySpace follows which record is each key's current one. It keeps no key and no value, only about 60 bytes for each.
type KeySpace struct {
	// Sum is the hash: the sum of the current records' own. Unlike etcd's HashKV it does not depend on what has been compacted.
	Sum  uint64
	seed maphash.Seed
	live map[uint64]liveRecord
}

type liveRecord struct {
	revision [revisionLen]byte
	sum      uint64
}

// NewKeySpace returns an empty one.
func NewKeySpace() *KeySpace {
	return &KeySpace{seed: maphash.MakeSeed(), live: map[uint64]liveRecord{}}
}

// Apply takes the next record of etcd's key bucket. It says whether that is now a current one, and which one no longer is.
func (k *KeySpace) Apply(revision, record []byte) (current bool, superseded []byte) {
	key, _, ok := Fields(record)
	if !ok {
		// A restore writes an empty record at the revision that it bumps the cluster to.
		return false, nil
	}
	id := maphash.Bytes(k.seed, key)
	if old, found := k.live[id]; found {
		k.Sum, superseded = k.Sum-old.sum, old.revision[:]
	}
	if len(revision) != revisionLen {
		delete(k.live, id)
		return false, superseded
	}
	// The record includes its revision, its version and its lease.
	now := liveRecord{[revisionLen]byte(revision), xxhash.Sum64(record)}
	k.live[id], k.Sum = now, k.Sum+now.sum
	return true, superseded
}

// Fields checks each field of a KeyValue, and returns two of them. proto.Unmarshal would copy every value.
func Fields(record []byte) (key []byte, lease int64, ok bool) {
	const keyField, leaseField = 1, 6
	for len(record) > 0 {
		field, kind, n := protowire.ConsumeTag(record)
		if n < 0 || !field.IsValid() || kind != protowire.BytesType && kind != protowire.VarintType {
			return nil, 0, false
		}
		m := protowire.ConsumeFieldValue(field, kind, record[n:])
		switch {
		case m < 0:
			return nil, 0, false
		case field == keyField && kind == protowire.BytesType:
			key, _ = protowire.ConsumeBytes(record[n:])
		case field == leaseField && kind == protowire.VarintType:
			id, _ := protowire.ConsumeVarint(record[n:])
			lease = int64(id)
		}
		record = record[n+m:]
	}
	return key, lease, len(key) > 0
}
