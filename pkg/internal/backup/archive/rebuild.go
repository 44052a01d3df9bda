package archive

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
)

const (
	// A transaction ends after this many changes or bytes, because bbolt keeps its pages in memory.
	commitChanges, commitBytes = 1000, 4 << 20
	// dropsAtOnce is how many old records are deleted in the order of their pages, so that a page is rewritten only once.
	dropsAtOnce = 1 << 17
	// shortTTL, in seconds, is for a lease that had ended before the archiver could ask for its TTL.
	shortTTL = 60
)

// OpenAt returns the data at a point. One in the archive is rebuilt in the temporary directory, and has no history.
func OpenAt(ctx context.Context, l backup.Library, point catalog.Point, opts snapshot.OpenOptions) (*snapshot.Snapshot, error) {
	route, err := l.RouteTo(point)
	if err != nil {
		return nil, err
	}
	if len(route.Chains) == 0 {
		return l.Open(ctx, route.Snapshot, opts)
	}
	opts.Private = true
	r, err := beginReplay(ctx, l, route.Chains, opts)
	if err != nil {
		return nil, unreachable(ctx, point, err)
	}
	base, cluster := r.base, r.cluster()
	var replayed *dbfile.Replayed
	err = base.Rewrite(func(database *os.File) (size int64, err error) {
		size, replayed, err = r.rebuild(ctx, database, route.Point, opts.TempRoom())
		return size, err
	})
	r.segments.close()
	if err != nil {
		_ = base.Close()
		return nil, unreachable(ctx, point, err)
	}
	base.Cluster, base.Replayed = cluster, replayed
	return base, nil
}

// rebuild takes the snapshot's database to the point, and returns its new size. That ends the replay.
func (r *replay) rebuild(ctx context.Context, file *os.File, point catalog.Point, room store.ReserveWriter) (int64, *dbfile.Replayed, error) {
	db, err := openRebuilt(file, seeker{point: point, at: r.start()}, room)
	if err != nil {
		return 0, nil, err
	}
	defer db.close()
	if err := db.dropHistory(ctx, r.keys); err != nil {
		return 0, nil, err
	}
	if err := r.follow(ctx, &db.seeker, db); err != nil {
		return 0, nil, err
	}
	replayed, err := r.confirm(ctx, db.at, discard{})
	if err != nil {
		return 0, nil, err
	}
	// The check of the result needs as much memory again.
	r.keys = nil
	size, err := db.finish()
	return size, replayed, err
}

// rebuilt is a snapshot's database while changes are written into it. It keeps only each key's current record, so
// it stays the size of the live data. etcd then reads the key's creation revision and version from that record.
type rebuilt struct {
	seeker
	// revisions says where each current record is, by its changes.RecordSum. Sum is the total of those.
	revisions map[uint64][changes.RevisionLen]byte
	sum       uint64

	db             *bolt.DB
	tx             *bolt.Tx
	keys, leases   *bolt.Bucket
	changes, bytes int
	room           store.ReserveWriter
}

func openRebuilt(file *os.File, s seeker, room store.ReserveWriter) (*rebuilt, error) {
	db, err := dbfile.OpenInPlace(file, bolt.FreelistMapType)
	if err != nil {
		return nil, err
	}
	r := &rebuilt{seeker: s, revisions: map[uint64][changes.RevisionLen]byte{}, db: db, room: room}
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
	size := r.sizeAround(revision)
	if err := r.keys.Delete(revision); err != nil {
		return err
	}
	return r.count(size)
}

// sizeAround estimates what bbolt must copy to delete a record: the rest of its page, and a page that it is merged with.
// Even the largest records share a page with a few others.
func (r *rebuilt) sizeAround(revision []byte) (size int) {
	const neighbours = 3
	cursor := r.keys.Cursor()
	for _, move := range [...]func() (revision, record []byte){cursor.Prev, cursor.Next} {
		cursor.Seek(revision)
		for range neighbours {
			_, record := move()
			size += len(record)
		}
	}
	return size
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

// note takes what KeySpace.Apply has said of a record, and returns the revision of the one that it supersedes.
func (r *rebuilt) note(revision []byte, current, superseded uint64) (old []byte) {
	if superseded != 0 {
		at := r.revisions[superseded]
		old = at[:]
		delete(r.revisions, superseded)
	}
	if current != 0 {
		r.revisions[current] = [changes.RevisionLen]byte(revision)
	}
	r.sum += current - superseded
	return old
}

func (r *rebuilt) take(s step) error {
	switch {
	case s.Kind == changes.Lease && !r.passed:
		return r.leases.Put(s.Key, s.Value)
	case s.Kind == changes.Lease || !r.admits(s.to):
		return nil
	}
	if err := r.drop(r.note(s.Key, s.current, s.superseded)); err != nil || s.current == 0 {
		return err
	}
	return r.put(s.Key, s.Value)
}

// flush commits, because bbolt holds on to the records until then.
func (r *rebuilt) flush() error { return r.commit() }

// dropHistory shows keys the snapshot's records, and deletes all but the current ones.
func (r *rebuilt) dropHistory(ctx context.Context, keys *changes.KeySpace) error {
	for next := []byte{0}; next != nil && ctx.Err() == nil; {
		var old [][]byte
		cursor := r.keys.Cursor()
		revision, record := cursor.Seek(next)
		for ; revision != nil && len(old) < dropsAtOnce && ctx.Err() == nil; revision, record = cursor.Next() {
			current, superseded := keys.Apply(revision, record)
			if at := r.note(revision, current, superseded); at != nil {
				old = append(old, at)
			}
			if current == 0 {
				old = append(old, bytes.Clone(revision))
			}
		}
		next = bytes.Clone(revision)
		slices.SortFunc(old, bytes.Compare)
		for _, revision := range old {
			if err := cmp.Or(ctx.Err(), r.drop(revision)); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// finish marks the database as compacted at the point, checks that it holds what was written, and returns its size.
func (r *rebuilt) finish() (size int64, err error) {
	meta, at := r.tx.Bucket(schema.Meta.Name()), mvcc.RevToBytes(mvcc.Revision{Main: r.at.revision}, mvcc.NewRevBytes())
	if err := cmp.Or(meta.Put(schema.ScheduledCompactKeyName, at), meta.Put(schema.FinishedCompactKeyName, at), r.tx.Commit()); err != nil {
		return 0, err
	}
	var written uint64
	err = r.db.View(func(tx *bolt.Tx) error {
		size = tx.Size()
		return tx.Bucket(schema.Key.Name()).ForEach(func(_, record []byte) error {
			written += changes.RecordSum(record)
			return nil
		})
	})
	if err == nil && written != r.sum {
		err = errors.New("the rebuilt database does not hold the keys that were written to it; check the disk of the temporary directory")
	}
	return size, err
}
