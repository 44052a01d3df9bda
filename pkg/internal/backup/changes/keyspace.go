package changes

import (
	"hash/maphash"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/encoding/protowire"
)

// RevisionLen is the length of a stored revision: its main number (8 bytes), an underscore and its sub number (8).
// A deletion's has a further "t".
const RevisionLen = 17

// KeySpace follows which record is each key's current one. It keeps no key and no value, only about 30 bytes for each.
type KeySpace struct {
	// Sum is the hash: the sum of the current records' own. Unlike etcd's HashKV it does not depend on what has been compacted.
	Sum  uint64
	seed maphash.Seed
	live map[uint64]uint64
}

// NewKeySpace returns an empty one.
func NewKeySpace() *KeySpace {
	return &KeySpace{seed: maphash.MakeSeed(), live: map[uint64]uint64{}}
}

// Len counts the keys that exist.
func (k *KeySpace) Len() int { return len(k.live) }

// RecordSum identifies a record, which includes its key, its revision, its version and its lease.
func RecordSum(record []byte) uint64 { return xxhash.Sum64(record) }

// Apply takes the next record of etcd's key bucket. It returns the RecordSum of the key's current record, and that of
// the one before. Each is 0 if the key does not exist then.
func (k *KeySpace) Apply(revision, record []byte) (current, superseded uint64) {
	key, _, ok := Fields(record)
	if !ok {
		// A restore writes an empty record at the revision that it bumps the cluster to.
		return 0, 0
	}
	id := maphash.Bytes(k.seed, key)
	superseded = k.live[id]
	if len(revision) == RevisionLen {
		current = RecordSum(record)
		k.live[id] = current
	} else {
		delete(k.live, id)
	}
	k.Sum += current - superseded
	return current, superseded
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
