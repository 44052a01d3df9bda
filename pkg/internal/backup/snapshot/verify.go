package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"filippo.io/age"
	"golang.org/x/sys/unix"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

// verify unpacks what is stored, checks its hash, and then its database. A plain file is used in place, and the Snapshot closes it.
func verify(ctx context.Context, stored io.Reader, total int64, identities []age.Identity, opts OpenOptions) (_ *Snapshot, err error) {
	file, _ := stored.(*os.File)
	var copied *spool
	// A new hash is not written into the user's file.
	if file == nil || !plain(file) || opts.SkipHashCheck || opts.Private {
		if copied, err = newSpool(opts); err != nil {
			return nil, err
		}
		file = copied.file
		defer func() {
			if err != nil {
				_ = file.Close()
			}
		}()
	}
	var size int64
	var problem dbfile.HashProblem
	u := unpacker{
		identities: identities, allowance: maxOtherBytes, drain: opts.SkipHashCheck,
		newSpool: func() (*spool, error) { return newSpool(opts) },
		take: func(snapshot io.Reader, declared int64) (err error) {
			size, problem, err = checkHash(ctx, copied, snapshot, declared, opts.SkipHashCheck)
			return err
		},
	}
	entry, err := u.unpack(ctx, progress.Reader(stored, total, opts.Progress))
	if err != nil {
		return nil, store.CauseOf(ctx, err)
	}
	contents, err := dbfile.Inspect(file, size)
	if err != nil {
		return nil, err
	}
	contents.HashProblem = problem
	contents.NameAfter(path.Base(entry))
	return &Snapshot{Contents: contents, file: file}, nil
}

// plain reports whether a file can be used as it is. A pipe cannot be read at an offset, and so is not.
func plain(file *os.File) bool {
	head := make([]byte, dbfile.Sector)
	n, _ := file.ReadAt(head, 0)
	return dbfile.IsDatabase(head[:n])
}

// checkHash verifies a snapshot whose database declares that size. It writes the snapshot to copied, unless that is nil.
func checkHash(ctx context.Context, copied *spool, snapshot io.Reader, declared int64, skip bool) (size int64, skipped dbfile.HashProblem, err error) {
	dst := io.Discard
	if copied != nil {
		if err := copied.checkRoom(api.Size(declared)); err != nil {
			return 0, "", err
		}
		dst = copied
	}
	size, err = dbfile.CopyVerified(ctx, dst, snapshot)
	switch problem, found := errors.AsType[dbfile.HashProblem](err); {
	case !found:
		return size, "", err
	case size < declared:
		return 0, "", fmt.Errorf("it was cut short at %s of %s; use another snapshot", api.Size(size), api.Size(declared))
	case skip:
		size, err = dbfile.Seal(copied.file, declared)
		return size, problem, err
	case problem == dbfile.HashMissing:
		return 0, "", fmt.Errorf("%w; use another snapshot, or for a copy of member/snap/db give --skip-hash-check", problem)
	}
	return 0, "", fmt.Errorf("%w; use another snapshot", err)
}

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

// TempFile returns a file without a name in the temporary directory, and a writer to it that leaves the neighbours room.
func (o OpenOptions) TempFile() (*os.File, io.Writer, error) {
	s, err := newSpool(o)
	if err != nil {
		return nil, nil, err
	}
	return s.file, s, nil
}
