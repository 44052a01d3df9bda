// Package backup saves verified snapshots to a cluster's shelf in a store, prunes them, and finds them again.
package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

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

// Now is the time by most of the cluster's clocks.
func (s Shelf) Now() time.Time { return fault.Now().Add(s.ClockOffset) }

// Open opens a store that reports the progress of slow operations to the watchdog, which may be nil.
func (s Shelf) Open(wd store.Watchdog) (store.Store, error) {
	where, err := api.ParseStore(s.Store)
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	return store.Open(where, s.S3, wd)
}

// List returns the snapshots and their notes, and the archive if so asked. A directory that does not exist yet is empty.
// Without a cluster's name it returns only what lies in the store itself.
func (s Shelf) List(ctx context.Context, archive bool) ([]state.StoredFile, error) {
	opened, err := s.Open(nil)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	listing, err := list(ctx, opened, s.Origin.Cluster, archive)
	return listing.Files, err
}

// Locate returns the path or URL of a file of the listing.
func (s Shelf) Locate(name string) string {
	where, _ := api.ParseStore(s.Store)
	return store.Locate(where, name)
}

func list(ctx context.Context, s store.Store, cluster string, archive bool) (catalog.Listing, error) {
	// Notes and bases are written after their snapshot, so in this order none is taken for one whose snapshot is gone.
	dirs := []string{catalog.ArchiveDir(cluster), catalog.NotesDir(cluster), ""}
	if cluster == "" {
		dirs = dirs[2:]
	} else if !archive {
		dirs = dirs[1:]
	}
	listing := catalog.Listing{Locate: s.Locate}
	for _, dir := range dirs {
		files, err := s.List(ctx, dir)
		if err != nil {
			return catalog.Listing{}, fmt.Errorf("listing %s: %w", s.Locate(dir), err)
		}
		listing.Files = append(listing.Files, files...)
	}
	return listing, nil
}

// ReadCatalog merges the store's listing with those of other nodes.
func (s Shelf) ReadCatalog(ctx context.Context, opened store.Store, archive bool, elsewhere ...catalog.Listing) (catalog.Catalog, error) {
	listing, err := list(ctx, opened, s.Origin.Cluster, archive)
	return catalog.Read(s.Origin, s.Now(), append([]catalog.Listing{listing}, elsewhere...)...), err
}

// Read opens a snapshot or a segment as it is stored, for another machine. It opens no other file.
func (s Shelf) Read(ctx context.Context, name string) (io.ReadCloser, error) {
	if !catalog.IsBackup(s.Origin.Cluster, name) {
		return nil, fail.Invalid.Errorf("%q is not a backup of %s", name, s.Origin.Cluster)
	}
	content, _, err := store.Directory{Path: s.Locate("")}.Open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		err = fail.Stale.Wrap(err)
	}
	return content, err
}
