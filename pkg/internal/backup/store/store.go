// Package store keeps named objects in a directory or an S3 bucket. It knows nothing of what they hold.
package store

import (
	"context"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Store is a set of named objects. A name may begin with a directory.
type Store interface {
	// Put stores what fill writes, and has check read that back. If either fails, nothing is left under the name.
	Put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error
	// Write stores a small object in one step.
	Write(ctx context.Context, name string, content []byte) error
	Open(ctx context.Context, name string) (content io.ReadCloser, size int64, err error)
	// List returns the objects that are directly in a directory, or in the store itself for "".
	List(ctx context.Context, dir string) ([]state.StoredFile, error)
	Remove(ctx context.Context, name string) error
	// Locate returns the location that OpenLocation accepts for that name, or the store's own for "".
	Locate(name string) string
	Close()
}

// Open returns the store at that place. It reports the progress of slow operations to the watchdog, which may be nil.
func Open(where api.Store, reach api.S3, wd Watchdog) (Store, error) {
	if where.Bucket != "" {
		return openBucket(where, reach, wd)
	}
	abs, err := filepath.Abs(where.Dir)
	return Directory{abs, wd}, err
}

// OpenLocation splits a snapshot's location into its store and its name.
func OpenLocation(location string, reach api.S3) (s Store, name string, err error) {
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
	s, err = Open(where, reach, nil)
	return s, name, err
}

var errIsStore = fail.Invalid.Errorf(`that is a store, not a snapshot; name one that "etcdpivot snapshot list" shows`)

// Locate returns the path or URL of an object without opening its store.
func Locate(where api.Store, name string) string {
	if where.Bucket != "" {
		return bucket{Store: where}.Locate(name)
	}
	return filepath.Join(where.Dir, name)
}
