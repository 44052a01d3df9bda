package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
)

// Fetch downloads, decrypts, decompresses and verifies a snapshot, and leaves it at to as etcd wrote it.
// After a failure to is as it was. Progress counts stored bytes.
func Fetch(ctx context.Context, from string, identityFiles []string, to string, progress func(done, total int64)) (Contents, error) {
	return fetch(ctx, from, identityFiles, progress, func(fill func(*os.File) error) error {
		file, err := createPending(to)
		if err != nil {
			return err
		}
		defer file.discard()
		if err := fill(file.File); err != nil {
			return err
		}
		return file.commit()
	})
}

// Verify is Fetch that keeps nothing. It needs room for the plain snapshot in the temporary directory.
func Verify(ctx context.Context, from string, identityFiles []string, progress func(done, total int64)) (Contents, error) {
	return fetch(ctx, from, identityFiles, progress, func(fill func(*os.File) error) error {
		file, err := os.CreateTemp("", "etcdpivot-verify-")
		if err != nil {
			return fmt.Errorf("%w; set TMPDIR to a directory with room for the snapshot", err)
		}
		defer file.Close()
		// Without a name, the decrypted data cannot outlive a process that is killed.
		if err := os.Remove(file.Name()); err != nil {
			return err
		}
		return fill(file)
	})
}

func fetch(ctx context.Context, from string, identityFiles []string, progress func(done, total int64), withFile func(fill func(*os.File) error) error) (Contents, error) {
	identities, err := readIdentities(identityFiles)
	if err != nil {
		return Contents{}, err
	}
	s, name, err := openLocation(from)
	if err != nil {
		return Contents{}, err
	}
	defer s.close()
	info, _ := parseName(name)
	if info.Format > Format {
		return Contents{}, fail.Invalid.Errorf("%s has format %d, and this etcdpivot reads up to %d; run the newer etcdpivot that wrote it", s.locate(name), info.Format, Format)
	}
	stored, total, err := s.open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return Contents{}, fail.Invalid.Errorf(`there is no snapshot %s; name one that "etcdpivot snapshot list" shows`, s.locate(name))
	}
	if err != nil {
		return Contents{}, fmt.Errorf("%s: %w", s.locate(name), causeOf(ctx, err))
	}
	defer stored.Close()

	var contents Contents
	err = withFile(func(file *os.File) error {
		size, err := unpack(ctx, &writeBehind{file: file}, &meter{r: stored, total: total, report: progress}, identities)
		if err == nil {
			contents, err = inspect(file, size)
		}
		return err
	})
	if err != nil {
		return Contents{}, fmt.Errorf("%s: %w", s.locate(name), causeOf(ctx, err))
	}
	contents.Taken, contents.Cluster = info.Taken, info.Cluster
	return contents, nil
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
	s, err = storeAt(where)
	return s, name, err
}

var errIsStore = fail.Invalid.Errorf(`that is a store, not a snapshot; name one that "etcdpivot snapshot list" shows`)
