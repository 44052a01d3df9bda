package datadir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/scan"
)

// Verify reads the whole WAL and database. It returns the damage that it finds, or an error for which IsSystemError is
// true. Damage can also crash it, so it must run in a separate process.
func (d Dir) Verify() error {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), d.WAL())
	if err == nil && len(snapshots) > 0 {
		_, err = wal.Verify(zap.NewNop(), d.WAL(), snapshots[len(snapshots)-1])
	}
	// A power cut leaves a torn last record, which etcd repairs.
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the log fails its check: %w", err)
	}
	if err := d.CheckTail(); err != nil {
		return err
	}
	scan.Prefetch(context.Background(), d.DB())
	db, err := bolt.Open(d.DB(), 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return fmt.Errorf("the database cannot be opened: %w", err)
	}
	defer db.Close()
	return db.View(func(tx *bolt.Tx) error {
		var first error
		for err := range tx.Check() {
			if first == nil {
				first = fmt.Errorf("the database fails its check: %w", err)
			}
		}
		return first
	})
}

// IsSystemError reports whether a read failed because of the machine rather than the data: a lock, a lack of memory or
// file descriptors, or a disk that does not respond. A missing file counts as damage.
func IsSystemError(err error) bool {
	_, system := errors.AsType[syscall.Errno](err)
	return system && !errors.Is(err, fs.ErrNotExist) || errors.Is(err, bolterrors.ErrTimeout) || errors.Is(err, fileutil.ErrLocked)
}
