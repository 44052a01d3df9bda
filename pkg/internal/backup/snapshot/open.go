// Package snapshot opens a snapshot however it is packed, verifies it, and converts it for stock etcd.
package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"

	"filippo.io/age"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Snapshot is a verified snapshot, as etcd wrote it.
type Snapshot struct {
	dbfile.Contents
	// Location is where it was read from. For a point of the archive it is that of the snapshot that the replay began with.
	Location string
	file     *os.File
}

// Reader reads it from its start.
func (s *Snapshot) Reader() *io.SectionReader { return io.NewSectionReader(s.file, 0, s.Size) }

// View is dbfile.View for this snapshot.
func (s *Snapshot) View(later iter.Seq[dbfile.Change], match func(key []byte) bool, read func(dbfile.Index) error) error {
	return dbfile.View(s.file, s.Size, later, match, read)
}

// Walk is dbfile.Walk for this snapshot.
func (s *Snapshot) Walk(visit func(revision, record []byte)) error {
	return dbfile.Walk(s.file, s.Size, visit)
}

// Rewrite lets change edit the database of a private copy, and verifies the result. Change returns the new size.
func (s *Snapshot) Rewrite(change func(database *os.File) (size int64, err error)) error {
	if err := s.file.Truncate(s.Size - sha256.Size); err != nil {
		return err
	}
	size, err := change(s.file)
	if err != nil {
		return err
	}
	if size, err = dbfile.Seal(s.file, size); err != nil {
		return err
	}
	s.Contents, err = dbfile.Inspect(s.file, size)
	return err
}

// Close removes any unpacked copy.
func (s *Snapshot) Close() error { return s.file.Close() }

// Stdin is the location of a snapshot that is piped in.
const Stdin = "-"

// OpenOptions say how a snapshot is read.
type OpenOptions struct {
	// IdentityFiles hold age private keys.
	IdentityFiles []string
	// SkipHashCheck accepts a valid database whose SHA-256 is missing or wrong, and gives it a new one.
	SkipHashCheck bool
	// S3 says how an s3:// location is reached.
	S3 api.S3
	// Neighbours are data directories that may share a file system with the temporary directory. Open leaves them room.
	Neighbours []datadir.Dir
	// Quota is the size that a neighbour's database can grow to, or 0 if that is unknown.
	Quota api.Size
	// Stdin is read for the location Stdin.
	Stdin io.Reader `json:"-"`
	// Progress counts stored bytes.
	Progress func(done, total int64) `json:"-"`
	// TempDir, if set, replaces the temporary directory.
	TempDir string
	// Private asks for a copy that Rewrite may change, even of a plain local file.
	Private bool `json:"-"`
}

// Open downloads, unpacks and verifies a snapshot. Unless that is a plain local file, it needs room in the temporary directory.
func Open(ctx context.Context, from string, opts OpenOptions) (*Snapshot, error) {
	identities, err := ReadIdentities(opts.IdentityFiles)
	if err != nil {
		return nil, err
	}
	if from == Stdin {
		stdin := interruptible(ctx, opts.Stdin)
		defer stdin.Close()
		snapshot, err := verify(ctx, stdin, 0, identities, opts)
		if err != nil {
			return nil, fmt.Errorf("standard input: %w", err)
		}
		return snapshot, nil
	}
	s, name, err := store.OpenLocation(from, opts.S3)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return OpenFrom(ctx, s.Open, name, s.Locate(name), identities, opts)
}

// Opener opens an object of a store, which may be another node's.
type Opener func(ctx context.Context, name string) (content io.ReadCloser, size int64, err error)

// OpenFrom is Open for the object of that name. Location is how errors and the result refer to it.
func OpenFrom(ctx context.Context, open Opener, name, location string, identities []age.Identity, opts OpenOptions) (*Snapshot, error) {
	if named, _ := catalog.ParseName(name); named.Format > catalog.Format {
		return nil, fail.Invalid.Errorf("%s has format %d, and this etcdpivot reads up to %d; run the newer etcdpivot that wrote it", location, named.Format, catalog.Format)
	}
	stored, total, err := open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fail.Invalid.Errorf(`%w %s; name one that "etcdpivot snapshot list" shows`, ErrNoSnapshot, location)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, store.CauseOf(ctx, err))
	}
	snapshot, err := verify(ctx, stored, total, identities, opts)
	if err != nil || io.ReadCloser(snapshot.file) != stored {
		_ = stored.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	snapshot.Location = location
	snapshot.NameAfter(name)
	return snapshot, nil
}

// ErrNoSnapshot is in the error for a location at which nothing is stored.
var ErrNoSnapshot = errors.New("there is no snapshot")

// interruptible makes a read return when ctx ends, even if the writer of a pipe sends nothing.
func interruptible(ctx context.Context, r io.Reader) io.ReadCloser {
	out, in := io.Pipe()
	stop := context.AfterFunc(ctx, func() { _ = in.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer stop()
		_, err := io.Copy(in, r)
		_ = in.CloseWithError(err)
	}()
	return out
}
