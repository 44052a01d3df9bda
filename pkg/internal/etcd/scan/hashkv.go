package scan

import (
	"context"
	"hash/crc32"
	"hash/maphash"

	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
)

// HashKV returns what etcd's own HashKV does, and the newest revision. Members of other releases compare it with theirs as they start.
func HashKV(ctx context.Context, etcd Store, revision int64) (_ mvcc.KeyValueHash, newest int64, err error) {
	// etcd answers for a revision that it has compacted to with the hash that the compaction left.
	for _, stored := range etcd.KV().HashStorage().Hashes() {
		if stored.Revision == revision {
			return stored, etcd.KV().Rev(), nil
		}
	}
	v := Open(etcd)
	defer v.Close()
	if revision == 0 {
		revision = v.Newest
	}
	sum, err := v.hashKV(ctx, revision)
	return mvcc.KeyValueHash{Hash: sum, CompactRevision: v.Compacted, Revision: revision}, v.Newest, err
}

// hashKV covers every record after the compacted revision, and of the earlier ones those whose key has not changed since.
func (v View) hashKV(ctx context.Context, revision int64) (uint32, error) {
	exists, seed := map[uint64]bool{}, maphash.MakeSeed()
	err := v.Stored(ctx, v.Compacted, revision, func(r Record) { exists[maphash.Bytes(seed, r.Key())] = !r.Deletes() })
	if err != nil {
		return 0, err
	}
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	add := func(r Record) {
		_, _ = sum.Write(r.At)
		_, _ = sum.Write(r.Data)
	}
	_, _ = sum.Write(schema.Key.Name())
	anyExists := false
	err = v.Kept(ctx, v.Compacted, revision, func(r Record) {
		existsNow, changed := exists[maphash.Bytes(seed, r.Key())]
		anyExists = anyExists || existsNow || !changed
		if !changed || r.Revision().Main > v.Compacted {
			add(r)
		}
	})
	if err != nil || anyExists {
		return sum.Sum32(), err
	}
	// With no key left, etcd hashes whatever its compaction has not deleted.
	sum.Reset()
	_, _ = sum.Write(schema.Key.Name())
	err = v.Stored(ctx, -1, revision, func(r Record) {
		if r.Revision().Main != v.Compacted || !r.Deletes() {
			add(r)
		}
	})
	return sum.Sum32(), err
}
