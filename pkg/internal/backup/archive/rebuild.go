package archive

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
)

const (
	// A transaction ends after this many changes or bytes, because bbolt keeps its pages in memory.
	commitChanges, commitBytes = 1000, 4 << 20
	// shortTTL, in seconds, is for a lease that had ended before the archiver could ask for its TTL.
	shortTTL = 60
)

// rebuilt is a snapshot's database while changes are written into it. It keeps only each key's current record, so
// it stays the size of the live data. etcd then reads the key's creation revision and version from that record.
type rebuilt struct {
	db             *bolt.DB
	tx             *bolt.Tx
	keys, leases   *bolt.Bucket
	changes, bytes int
	room           store.ReserveWriter
}

func rebuild(file *os.File, room store.ReserveWriter) (*rebuilt, error) {
	db, err := dbfile.OpenInPlace(file, bolt.FreelistMapType)
	if err != nil {
		return nil, err
	}
	r := &rebuilt{db: db, room: room}
	if err := r.begin(); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *rebuilt) close() {
	if r.tx != nil {
		_ = r.tx.Rollback()
	}
	_ = r.db.Close()
}

func (r *rebuilt) begin() (err error) {
	if r.tx, err = r.db.Begin(true); err != nil {
		return err
	}
	r.keys, r.changes, r.bytes = r.tx.Bucket(schema.Key.Name()), 0, 0
	// Revisions only grow, so a full page is never split.
	r.keys.FillPercent = 1
	r.leases, err = r.tx.CreateBucketIfNotExists(schema.Lease.Name())
	return err
}

// count commits if the transaction is large enough.
func (r *rebuilt) count(size int) error {
	if r.changes, r.bytes = r.changes+1, r.bytes+size; r.changes < commitChanges && r.bytes < commitBytes {
		return nil
	}
	return r.commit()
}

func (r *rebuilt) commit() error {
	if err := cmp.Or(r.room.CheckRoom(commitBytes), r.tx.Commit()); err != nil {
		return err
	}
	return r.begin()
}

func (r *rebuilt) drop(revision []byte) error {
	if revision == nil {
		return nil
	}
	if err := r.keys.Delete(revision); err != nil {
		return err
	}
	return r.count(0)
}

func (r *rebuilt) put(revision, record []byte) error {
	// etcd would panic on the next change of a key whose lease it does not know.
	if _, lease, _ := changes.Fields(record); lease != 0 {
		if id := binary.BigEndian.AppendUint64(nil, uint64(lease)); r.leases.Get(id) == nil {
			granted, err := proto.Marshal(&leasepb.Lease{ID: lease, TTL: shortTTL})
			if err = cmp.Or(err, r.leases.Put(id, granted)); err != nil {
				return err
			}
		}
	}
	if err := r.keys.Put(revision, record); err != nil {
		return err
	}
	return r.count(len(record))
}

func (r *rebuilt) putLease(id, record []byte) error { return r.leases.Put(id, record) }

// dropHistory shows keys the snapshot's records, and deletes all but the current ones.
func (r *rebuilt) dropHistory(ctx context.Context, keys *changes.KeySpace) error {
	for next := []byte{0}; next != nil && ctx.Err() == nil; {
		var old [][]byte
		cursor := r.keys.Cursor()
		revision, record := cursor.Seek(next)
		for ; revision != nil && len(old) < commitChanges; revision, record = cursor.Next() {
			current, superseded := keys.Apply(revision, record)
			if superseded != nil {
				old = append(old, superseded)
			}
			if !current {
				old = append(old, bytes.Clone(revision))
			}
		}
		next = bytes.Clone(revision)
		for _, revision := range old {
			if err := r.drop(revision); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// finish marks the database as compacted at its revision, checks that what it now holds has that hash, and returns its size.
func (r *rebuilt) finish(revision int64, sum uint64) (size int64, err error) {
	meta, at := r.tx.Bucket(schema.Meta.Name()), mvcc.RevToBytes(mvcc.Revision{Main: revision}, mvcc.NewRevBytes())
	if err := cmp.Or(meta.Put(schema.ScheduledCompactKeyName, at), meta.Put(schema.FinishedCompactKeyName, at), r.tx.Commit()); err != nil {
		return 0, err
	}
	written := changes.NewKeySpace()
	err = r.db.View(func(tx *bolt.Tx) error {
		size = tx.Size()
		return tx.Bucket(schema.Key.Name()).ForEach(func(revision, record []byte) error {
			written.Apply(revision, record)
			return nil
		})
	})
	if err == nil && written.Sum != sum {
		err = errors.New("the rebuilt database does not hold the keys that were written to it; check the disk of the temporary directory")
	}
	return size, err
}
