package restore

import (
	"bytes"
	"errors"
	"os"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
)

// An metadata is a database with only the last of its keys' revisions, which is all of them that a restore reads.

// openDatabase opens it for writing as etcd does, and never makes one.
func openDatabase(path string) (*bolt.DB, error) {
	existing := func(name string, flag int, mode os.FileMode) (*os.File, error) {
		return os.OpenFile(name, flag&^os.O_CREATE, mode)
	}
	return bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType, OpenFile: existing})
}

// dropOnRestore reports whether a record would keep the new cluster from serving. Alarms name members that are gone, and
// stop writes. Authentication would lock out the agents, which are no etcd users. A downgrade would never be finished.
func dropOnRestore(bucket, key []byte) bool {
	return bytes.Equal(bucket, schema.Alarm.Name()) ||
		bytes.Equal(bucket, schema.Auth.Name()) && bytes.Equal(key, schema.AuthEnabledKeyName) ||
		bytes.Equal(bucket, schema.Cluster.Name()) && bytes.Equal(key, schema.ClusterDowngradeKeyName)
}

// writeMetadataCopy returns the newest revision. What it leaves out is gone once the outline has been taken over.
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

// applyMetadata makes the changes in db that a restore has made in its outline, all at once.
func applyMetadata(db *bolt.DB, path string) error {
	metadata, err := openDatabase(path)
	if err != nil {
		return err
	}
	err = copyBuckets(metadata, db, func(_ []byte, from, to *bolt.Bucket) error { return from.ForEach(to.Put) })
	return errors.Join(err, metadata.Close())
}

// copyBuckets has fill write each bucket of src to dst, where all but the keys' are emptied first.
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
