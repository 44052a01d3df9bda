package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"filippo.io/age"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Snapshot is a verified snapshot, as etcd wrote it.
type Snapshot struct {
	Contents
	// Location is where it was read from. For a point of the archive it is that of the snapshot that the replay began with.
	Location string
	file     *os.File
}

// Reader reads it from its start.
func (s *Snapshot) Reader() *io.SectionReader { return io.NewSectionReader(s.file, 0, s.Size) }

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

	// private asks for a copy that may be changed, even of a plain local file.
	private bool
}

// Open downloads, unpacks and verifies a snapshot. Unless that is a plain local file, it needs room in the temporary directory.
func Open(ctx context.Context, from string, opts OpenOptions) (*Snapshot, error) {
	identities, err := readIdentities(opts.IdentityFiles)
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
	s, name, err := openLocation(from, opts.S3)
	if err != nil {
		return nil, err
	}
	defer s.close()
	return openFrom(ctx, s.open, name, s.locate(name), identities, opts)
}

// opener opens an object of a store, which may be another node's.
type opener func(ctx context.Context, name string) (content io.ReadCloser, size int64, err error)

func openFrom(ctx context.Context, open opener, name, location string, identities []age.Identity, opts OpenOptions) (*Snapshot, error) {
	if named, _ := catalog.ParseName(name); named.Format > catalog.Format {
		return nil, fail.Invalid.Errorf("%s has format %d, and this etcdpivot reads up to %d; run the newer etcdpivot that wrote it", location, named.Format, catalog.Format)
	}
	stored, total, err := open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fail.Invalid.Errorf(`%w %s; name one that "etcdpivot snapshot list" shows`, ErrNoSnapshot, location)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, causeOf(ctx, err))
	}
	snapshot, err := verify(ctx, stored, total, identities, opts)
	if err != nil || io.ReadCloser(snapshot.file) != stored {
		_ = stored.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	snapshot.Location = location
	snapshot.nameAfter(name)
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

// openLocation splits a snapshot's location into its store and its name.
func openLocation(location string, reach api.S3) (s store, name string, err error) {
	where, err := api.ParseStore(location)
	if err != nil {
		return nil, "", fail.Invalid.Wrap(err)
	}
	if where.Bucket == "" {
		where.Dir, name = filepath.Split(where.Dir)
	} else if where.Prefix, name = path.Split(where.Prefix); name == "" {
		return nil, "", errIsStore
	}
	where.Prefix = strings.TrimSuffix(where.Prefix, "/")
	s, err = storeAt(where, reach, nil)
	return s, name, err
}

var errIsStore = fail.Invalid.Errorf(`that is a store, not a snapshot; name one that "etcdpivot snapshot list" shows`)
