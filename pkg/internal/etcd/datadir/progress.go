package datadir

import (
	"encoding/binary"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// viewApplied calls read with the database's consistent index, if it has one and is not locked for longer than wait.
func (d Dir) viewApplied(wait time.Duration, read func(tx *bolt.Tx, applied uint64)) {
	db, err := bolt.Open(d.DB(), 0o600, &bolt.Options{ReadOnly: true, Timeout: wait})
	if err != nil {
		return
	}
	defer db.Close()
	_ = db.View(func(tx *bolt.Tx) error {
		if meta := tx.Bucket(schema.Meta.Name()); meta != nil && len(meta.Get(schema.MetaConsistentIndexKeyName)) == 8 {
			read(tx, binary.BigEndian.Uint64(meta.Get(schema.MetaConsistentIndexKeyName)))
		}
		return nil
	})
}

// applied returns the database's consistent index, or 0 if that cannot be read. etcd then reports the problem itself.
func (d Dir) applied() (index uint64) {
	d.viewApplied(time.Second, func(_ *bolt.Tx, applied uint64) { index = applied })
	return index
}

// Progress returns zero while the member runs, since that has the database locked.
func (d Dir) Progress() (p state.Progress) {
	d.viewApplied(time.Millisecond, func(tx *bolt.Tx, applied uint64) {
		keys := tx.Bucket(schema.Key.Name())
		if keys == nil {
			return
		}
		p = state.Progress{Revision: 1, Applied: applied}
		last, _ := keys.Cursor().Last()
		for _, at := range [][]byte{last, tx.Bucket(schema.Meta.Name()).Get(schema.ScheduledCompactKeyName)} {
			if at != nil {
				p.Revision = max(p.Revision, mvcc.BytesToRev(at).Main)
			}
		}
	})
	return p
}
