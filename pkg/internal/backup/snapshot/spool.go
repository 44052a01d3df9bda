package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
)

const spoolAdvice = "set TMPDIR to a directory with room for the snapshot"

// spool is a temporary file without a name, since decrypted data must not outlive a process that is killed.
type spool struct {
	file  *os.File
	dir   string
	guard store.ReserveWriter
}

func (o OpenOptions) tempDir() string { return cmp.Or(o.TempDir, os.TempDir()) }

func newSpool(opts OpenOptions) (*spool, error) {
	dir := opts.tempDir()
	file, err := os.CreateTemp(dir, "etcdpivot-snapshot-")
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, spoolAdvice)
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &spool{file, dir, store.NewReserveWriter(file, dir, opts.Neighbours, opts.Quota, spoolAdvice)}, nil
}

// checkRoom fails early for a snapshot that would fill the disk only after minutes of unpacking.
func (s *spool) checkRoom(size api.Size) error {
	if free, err := s.guard.Free(); err == nil && free < size {
		return fmt.Errorf("it unpacks to %s, and %s has %s free; %s", size, s.dir, free, spoolAdvice)
	}
	return nil
}

func (s *spool) Write(p []byte) (int, error) {
	n, err := s.guard.Write(p)
	if errors.Is(err, unix.ENOSPC) {
		err = fmt.Errorf("%w; %s", err, spoolAdvice)
	}
	return n, err
}

// TempRoom tells whether a private copy in the temporary directory may grow.
func (o OpenOptions) TempRoom() store.ReserveWriter {
	return store.NewReserveWriter(io.Discard, o.tempDir(), o.Neighbours, o.Quota, spoolAdvice)
}
