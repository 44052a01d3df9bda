// Package backup saves verified etcd snapshots to a directory or S3 bucket and reads them back, for the agent and the commands.
package backup

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// store is a set of named objects. A name may begin with a directory.
type store interface {
	// put stores what fill writes, and has check read that back. If either fails, nothing is left under the name.
	put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error
	// write stores a small object in one step.
	write(ctx context.Context, name string, content []byte) error
	open(ctx context.Context, name string) (content io.ReadCloser, size int64, err error)
	// list returns the objects that are directly in a directory, or in the store itself for "".
	list(ctx context.Context, dir string) ([]state.StoredFile, error)
	remove(ctx context.Context, name string) error
	// locate returns the location that Open accepts for that name, or the store's own for "".
	locate(name string) string
	close()
}

// Shelf is the part of a store that holds one cluster's backups.
type Shelf struct {
	// Store is a directory or a URL, and S3 says how an s3:// one is reached.
	Store string `json:"store"`
	S3    api.S3 `json:"s3,omitzero"`
	// Origin has at least the cluster's name.
	Origin state.Origin `json:"origin"`
	// ClockOffset is what this host's clock lacks to agree with most of the cluster's.
	ClockOffset time.Duration `json:"clockOffset,omitempty"`
}

func (s Shelf) now() time.Time { return fault.Now().Add(s.ClockOffset) }

// open opens a store that reports the progress of slow operations to the watchdog, which may be nil.
func (s Shelf) open(wd watchdog) (store, error) {
	where, err := api.ParseStore(s.Store)
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	return storeAt(where, s.S3, wd)
}

func storeAt(where api.Store, reach api.S3, wd watchdog) (store, error) {
	if where.Bucket != "" {
		return openBucket(where, reach, wd)
	}
	abs, err := filepath.Abs(where.Dir)
	return directory{abs, wd}, err
}

// List returns the snapshots and their notes, and the archive if so asked. A directory that does not exist yet is empty.
// Without a cluster's name it returns only what lies in the store itself.
func (s Shelf) List(ctx context.Context, archive bool) ([]state.StoredFile, error) {
	opened, err := s.open(nil)
	if err != nil {
		return nil, err
	}
	defer opened.close()
	listing, err := list(ctx, opened, s.Origin.Cluster, archive)
	return listing.Files, err
}

// Locate returns the path or URL of a file of the listing.
func (s Shelf) Locate(name string) string {
	where, _ := api.ParseStore(s.Store)
	if where.Bucket != "" {
		return bucket{Store: where}.locate(name)
	}
	return filepath.Join(where.Dir, name)
}

func list(ctx context.Context, s store, cluster string, archive bool) (catalog.Listing, error) {
	// Notes and bases are written after their snapshot, so in this order none is taken for one whose snapshot is gone.
	dirs := []string{catalog.ArchiveDir(cluster), catalog.NotesDir(cluster), ""}
	if cluster == "" {
		dirs = dirs[2:]
	} else if !archive {
		dirs = dirs[1:]
	}
	listing := catalog.Listing{Locate: s.locate}
	for _, dir := range dirs {
		files, err := s.list(ctx, dir)
		if err != nil {
			return catalog.Listing{}, fmt.Errorf("listing %s: %w", s.locate(dir), err)
		}
		listing.Files = append(listing.Files, files...)
	}
	return listing, nil
}

// read merges the store's listing with those of other nodes.
func (s Shelf) read(ctx context.Context, opened store, archive bool, elsewhere ...catalog.Listing) (catalog.Catalog, error) {
	listing, err := list(ctx, opened, s.Origin.Cluster, archive)
	return catalog.Read(s.Origin, s.now(), append([]catalog.Listing{listing}, elsewhere...)...), err
}
