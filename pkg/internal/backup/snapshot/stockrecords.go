package snapshot

import (
	"bytes"
	"errors"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

var (
	// stockVersions are those that a snapshot can be converted for, oldest first. Their schemas differ only in the
	// storage version. Before adding one, read schemaChanges in etcd's storage/schema.
	stockVersions = []version.Minor{{Major: 3, Minor: 5}, firstWithStorageVersion, {Major: 3, Minor: 7}}

	firstWithStorageVersion = version.Minor{Major: 3, Minor: 6}
)

// edit replaces a record, or deletes it if the value is nil.
type edit struct {
	bucket     backend.Bucket
	key, value []byte
}

// rewriteFor changes a verified database so that this etcd starts on it. It returns the version that the database had, and its new size.
func rewriteFor(target version.Minor, file store.Pending) (source version.Minor, size int64, err error) {
	// bbolt releases the file's lock when it closes.
	defer file.Lock()
	// The free list of type map, which etcd uses, picks pages at random.
	db, err := dbfile.OpenInPlace(file.File, bolt.FreelistArrayType)
	if err != nil {
		return source, 0, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	var edits []edit
	if err := db.View(func(tx *bolt.Tx) error {
		source, edits = editsFor(target, tx)
		return nil
	}); err != nil {
		return source, 0, err
	}
	// Each edit has its own transaction, because bbolt writes the buckets of one in a random order.
	for _, e := range edits {
		if err := db.Update(e.apply); err != nil {
			return source, 0, err
		}
	}
	err = db.View(func(tx *bolt.Tx) error {
		size = tx.Size()
		return nil
	})
	return source, size, err
}

// editsFor never raises a version. etcd does that itself when it starts, together with any migration that it needs.
func editsFor(target version.Minor, tx *bolt.Tx) (source version.Minor, edits []edit) {
	lower := func(bucket backend.Bucket, key []byte, drop bool) {
		value := get(tx, bucket, key)
		// A version that is missing or empty counts as the oldest.
		recorded, _ := version.ParseMinor(string(value))
		if recorded.Compare(source) > 0 {
			source = recorded
		}
		if drop && value != nil {
			edits = append(edits, edit{bucket, key, nil})
		} else if recorded.Compare(target) > 0 {
			edits = append(edits, edit{bucket, key, []byte(target.String() + ".0")})
		}
	}
	lower(schema.Cluster, schema.ClusterClusterVersionKeyName, false)
	// etcd 3.5 would ignore a storage version, and leave it there to stop a later upgrade to 3.6.
	lower(schema.Meta, schema.MetaStorageVersionName, target.Compare(firstWithStorageVersion) < 0)
	// During a downgrade etcd may refuse to start, unless its version is the one being downgraded to.
	if get(tx, schema.Cluster, schema.ClusterDowngradeKeyName) != nil {
		edits = append(edits, edit{schema.Cluster, schema.ClusterDowngradeKeyName, nil})
	}
	// etcdutl keeps alarms, which would stop the new cluster's writes in the name of members that are gone.
	if alarms := tx.Bucket(schema.Alarm.Name()); alarms != nil {
		cursor := alarms.Cursor()
		for key, _ := cursor.First(); key != nil; key, _ = cursor.Next() {
			edits = append(edits, edit{schema.Alarm, bytes.Clone(key), nil})
		}
	}
	return source, edits
}

func get(tx *bolt.Tx, bucket backend.Bucket, key []byte) []byte {
	if b := tx.Bucket(bucket.Name()); b != nil {
		return b.Get(key)
	}
	return nil
}

func (e edit) apply(tx *bolt.Tx) error {
	if e.value == nil {
		return tx.Bucket(e.bucket.Name()).Delete(e.key)
	}
	return tx.Bucket(e.bucket.Name()).Put(e.key, e.value)
}
