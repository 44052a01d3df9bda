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

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/meter"
)

// Snapshot is a verified snapshot, as etcd wrote it.
type Snapshot struct {
	Contents
	file *os.File
}

// Reader reads it from its start.
func (s *Snapshot) Reader() *io.SectionReader { return io.NewSectionReader(s.file, 0, s.Size) }

// Close removes any unpacked copy.
func (s *Snapshot) Close() error { return s.file.Close() }

// Verify is Open that keeps nothing.
func Verify(ctx context.Context, from string, identityFiles []string, progress func(done, total int64)) (Contents, error) {
	s, err := Open(ctx, from, identityFiles, progress)
	if err != nil {
		return Contents{}, err
	}
	return s.Contents, s.Close()
}

// Open downloads, decrypts, decompresses and verifies a snapshot. Unless that is a plain
// local file, it needs room in the temporary directory. Progress counts stored bytes.
func Open(ctx context.Context, from string, identityFiles []string, progress func(done, total int64)) (*Snapshot, error) {
	identities, err := readIdentities(identityFiles)
	if err != nil {
		return nil, err
	}
	s, name, err := openLocation(from)
	if err != nil {
		return nil, err
	}
	defer s.close()
	info, _ := parseName(name)
	if info.Format > Format {
		return nil, fail.Invalid.Errorf("%s has format %d, and this etcdpivot reads up to %d; run the newer etcdpivot that wrote it", s.locate(name), info.Format, Format)
	}
	stored, total, err := s.open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fail.Invalid.Errorf(`there is no snapshot %s; name one that "etcdpivot snapshot list" shows`, s.locate(name))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.locate(name), causeOf(ctx, err))
	}
	copyTo := io.Discard
	file, local := stored.(*os.File)
	if !local || !plain(file) {
		defer stored.Close()
		if file, err = unnamedFile(); err != nil {
			return nil, err
		}
		copyTo = file
	}
	snapshot := &Snapshot{file: file}
	size, err := unpack(ctx, copyTo, meter.Reader(stored, total, progress), identities)
	if err == nil {
		snapshot.Contents, err = inspect(file, size)
	}
	if err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s: %w", s.locate(name), causeOf(ctx, err))
	}
	snapshot.Taken, snapshot.Cluster = info.Taken, info.Cluster
	return snapshot, nil
}

// unnamedFile is for decrypted data, which must not outlive a process that is killed.
func unnamedFile() (*os.File, error) {
	file, err := os.CreateTemp("", "etcdpivot-snapshot-")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a directory with room for the snapshot", err)
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// openLocation splits a snapshot's location into its store and its name.
func openLocation(location string) (s store, name string, err error) {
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
	s, err = storeAt(where, nil)
	return s, name, err
}

var errIsStore = fail.Invalid.Errorf(`that is a store, not a snapshot; name one that "etcdpivot snapshot list" shows`)
