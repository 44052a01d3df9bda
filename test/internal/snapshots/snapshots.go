// Package snapshots gives tests the snapshots that other versions of etcd wrote.
package snapshots

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// File is the gzipped snapshot of a stock etcd of that version. It holds three keys at revision 6,
// one of them /stock/1, and has authentication enabled.
func File(version string) string {
	return filepath.Join(programs.Root(), "pkg", "internal", "backup", "backuptest", "testdata", "etcd-"+version+"-auth.db.gz")
}

// Stock returns what that file unpacks to.
func Stock(t testing.TB, version string) []byte {
	t.Helper()
	packed, err := os.ReadFile(File(version))
	must(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	must(t, err)
	snapshot, err := io.ReadAll(r)
	must(t, err)
	return snapshot
}

// With returns the snapshot with one record put into a bucket, and with a hash to match.
func With(t testing.TB, snapshot []byte, bucket, key, value string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	must(t, os.WriteFile(path, snapshot[:len(snapshot)-sha256.Size], 0o600))
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true})
	must(t, err)
	err = db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte(bucket)).Put([]byte(key), []byte(value)) })
	must(t, errors.Join(err, db.Close()))
	database, err := os.ReadFile(path)
	must(t, err)
	sum := sha256.Sum256(database)
	return append(database, sum[:]...)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
