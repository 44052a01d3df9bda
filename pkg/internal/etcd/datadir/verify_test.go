package datadir_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
)

func TestALockedDatabaseIsNotDamaged(t *testing.T) {
	dir := datadir.Dir{Data: t.TempDir()}
	log, err := wal.Create(zap.NewNop(), dir.WAL(), nil)
	if err == nil {
		err = errors.Join(log.Close(), os.MkdirAll(filepath.Dir(dir.DB()), 0o700))
	}
	if err != nil {
		t.Fatal(err)
	}
	holder, err := bolt.Open(dir.DB(), 0o600, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer holder.Close()
	if err := dir.Verify(); !datadir.IsSystemError(err) {
		t.Errorf("the check of a locked database says: %v", err)
	}
}
