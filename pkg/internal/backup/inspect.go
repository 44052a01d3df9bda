package backup

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/encoding/protowire"
)

// Contents is what a verified snapshot holds.
type Contents struct {
	Revision int64 `json:"revision"`
	// Keys counts those that exist at Revision.
	Keys int `json:"keys"`
	// Size is that of the plain snapshot.
	Size int64 `json:"sizeBytes"`
	// Taken and Cluster come from the snapshot's name, and are zero if that is not one that Save gave.
	Taken   time.Time `json:"taken,omitzero"`
	Cluster string    `json:"cluster,omitempty"`
}

// revisionLen is the length of a key in etcd's key bucket. A deletion's has one byte more.
const revisionLen = 17

// inspect reads the index of a plain snapshot. A hash says nothing of a database that was damaged before it was hashed.
func inspect(file *os.File, size int64) (contents Contents, err error) {
	// bbolt panics on a bad page, and faults on one beyond the file's end.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			err = fmt.Errorf("its database is damaged or not etcd's (%w); use another snapshot", err)
		}
	}()
	// The file may have no name.
	db, err := bolt.Open(pathOf(file), 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return contents, err
	}
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) (err error) {
		if tx.Size() > size {
			return errors.New("pages are missing")
		}
		contents, err = survey(file, tx)
		return err
	})
	contents.Size = size
	return contents, err
}

func survey(file io.ReaderAt, tx *bolt.Tx) (Contents, error) {
	if err := checkTree(file, tx.Cursor().Bucket()); err != nil {
		return Contents{}, err
	}
	keys, meta := tx.Bucket(schema.Key.Name()), tx.Bucket(schema.Meta.Name())
	if keys == nil || meta == nil {
		return Contents{}, errors.New("it lacks etcd's buckets")
	}
	if err := cmp.Or(checkTree(file, keys), checkTree(file, meta)); err != nil {
		return Contents{}, err
	}
	contents := Contents{Revision: 1}
	reached := func(revision []byte) {
		if len(revision) >= revisionLen {
			contents.Revision = max(contents.Revision, int64(binary.BigEndian.Uint64(revision)))
		}
	}
	// Compaction may have dropped the latest change.
	reached(meta.Get(schema.ScheduledCompactKeyName))
	reached(meta.Get(schema.FinishedCompactKeyName))

	seed, live := maphash.MakeSeed(), map[uint64]struct{}{}
	err := keys.ForEach(func(revision, record []byte) error {
		// A restore marks the revision that it has raised the cluster to with an empty record.
		if len(record) == 0 {
			reached(revision)
			return nil
		}
		// The key is a record's first field. Decoding all of it would read every value.
		field, kind, n := protowire.ConsumeTag(record)
		key, m := protowire.ConsumeBytes(record[max(n, 0):])
		if field != 1 || kind != protowire.BytesType || m < 0 || len(revision) < revisionLen {
			return errors.New("a record cannot be read")
		}
		if reached(revision); len(revision) > revisionLen {
			delete(live, maphash.Bytes(seed, key))
		} else {
			live[maphash.Bytes(seed, key)] = struct{}{}
		}
		return nil
	})
	contents.Keys = len(live)
	return contents, err
}
