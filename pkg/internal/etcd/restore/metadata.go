package restore

import (
	"bytes"
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
)

// A metadata copy is a database whose key bucket has only the last revision, which is the only one that a restore reads.

// openDatabase opens an existing database for writing, with etcd's options.
func openDatabase(path string) (*bolt.DB, error) {
	existing := func(name string, flag int, mode os.FileMode) (*os.File, error) {
		return os.OpenFile(name, flag&^os.O_CREATE, mode)
	}
	return bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType, OpenFile: existing})
}

// dropOnRestore reports whether a record would keep the new cluster from serving. Alarms name members that are gone,
// and stop writes. Authentication would lock out the agents, which are not etcd users. A downgrade would never finish.
func dropOnRestore(bucket, key []byte) bool {
	return bytes.Equal(bucket, schema.Alarm.Name()) ||
		bytes.Equal(bucket, schema.Auth.Name()) && bytes.Equal(key, schema.AuthEnabledKeyName) ||
		bytes.Equal(bucket, schema.Cluster.Name()) && bytes.Equal(key, schema.ClusterDowngradeKeyName)
}

// writeMetadataCopy returns the latest revision. The records that it omits are deleted from db by applyMetadata.
func writeMetadataCopy(db *bolt.DB, path string) (newest int64, err error) {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return 0, err
	}
	metadata, err := openDatabase(path)
	if err != nil {
		return 0, err
	}
	err = copyBuckets(db, metadata, func(name []byte, from, to *bolt.Bucket) error {
		if !bytes.Equal(name, schema.Key.Name()) {
			return from.ForEach(func(key, value []byte) error {
				if dropOnRestore(name, key) {
					return nil
				}
				return to.Put(key, value)
			})
		}
		revision, record := from.Cursor().Last()
		if revision == nil {
			return nil
		}
		newest = mvcc.BytesToRev(revision).Main
		return to.Put(revision, record)
	})
	return newest, errors.Join(err, metadata.Close())
}

// applyMetadata applies to db, in one transaction, the changes that a restore made to the metadata copy at path.
func applyMetadata(db *bolt.DB, path string) error {
	metadata, err := openDatabase(path)
	if err != nil {
		return err
	}
	err = copyBuckets(metadata, db, func(_ []byte, from, to *bolt.Bucket) error { return from.ForEach(to.Put) })
	return errors.Join(err, metadata.Close())
}

// copyBuckets calls fill to write each bucket of src to dst. Every bucket of dst but the key bucket is emptied first.
func copyBuckets(src, dst *bolt.DB, fill func(name []byte, from, to *bolt.Bucket) error) error {
	return src.View(func(read *bolt.Tx) error {
		return dst.Update(func(write *bolt.Tx) error {
			return read.ForEach(func(name []byte, from *bolt.Bucket) error {
				if write.Bucket(name) != nil && !bytes.Equal(name, schema.Key.Name()) {
					if err := write.DeleteBucket(name); err != nil {
						return err
					}
				}
				to, err := write.CreateBucketIfNotExists(name)
				if err != nil {
					return err
				}
				return fill(name, from, to)
			})
		})
	})
}
