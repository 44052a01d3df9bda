package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Node is another machine's directory store.
type Node struct {
	Host  string
	Files []state.StoredFile
	Open  func(ctx context.Context, name string) (io.ReadCloser, error)
}

// Library reads backups from a store, and from the nodes that have stores of their own.
type Library struct {
	// Catalog is empty until Browse, and then has every cluster of one name. Narrow it before opening a point.
	catalog.Catalog
	// Unlisted is why only the nodes' stores are in the catalog.
	Unlisted error
	shelf    Shelf
	store    store
	watchdog watchdog
	nodes    []Node
}

// OpenLibrary sends no request.
func OpenLibrary(shelf Shelf, nodes ...Node) (l Library, err error) {
	l = Library{shelf: shelf, watchdog: newWatchdog(), nodes: nodes}
	l.store, err = shelf.open(l.watchdog)
	return l, err
}

// list gives up on a directory that hangs, which must not keep a rescue from the nodes' own stores.
func (l Library) list(ctx context.Context, cluster string) (catalog.Listing, error) {
	listed := make(chan catalog.Listing, 1)
	if err := l.watchdog.run(ctx, func(ctx context.Context) error {
		listing, err := list(ctx, l.store, cluster, true)
		listed <- listing
		return err
	}); err != nil {
		return catalog.Listing{}, err
	}
	return <-listed, nil
}

// Names returns the cluster names that the store has snapshots under.
func (l Library) Names(ctx context.Context) ([]string, error) {
	listing, err := l.list(ctx, "")
	return catalog.Names(listing.Files), err
}

// Browse returns the library with its catalog of that cluster's name. It fails only if no node has listed its store either.
func (l Library) Browse(ctx context.Context, cluster state.Origin) (Library, error) {
	listings := make([]catalog.Listing, 1)
	if listings[0], l.Unlisted = l.list(ctx, cluster.Cluster); l.Unlisted != nil && len(l.nodes) == 0 {
		return l, l.Unlisted
	}
	for _, n := range l.nodes {
		listings = append(listings, catalog.Listing{Host: n.Host, Files: n.Files, Locate: l.shelf.Locate})
	}
	l.Catalog = catalog.Read(cluster, l.shelf.now(), listings...)
	return l, nil
}

// Close ends the connections to the store.
func (l Library) Close() { l.store.close() }

func (l Library) openerOn(host string, size int64) opener {
	i := slices.IndexFunc(l.nodes, func(n Node) bool { return n.Host == host })
	if i < 0 {
		return l.store.open
	}
	return func(ctx context.Context, name string) (io.ReadCloser, int64, error) {
		content, err := l.nodes[i].Open(ctx, name)
		return content, size, err
	}
}

// Open is like the function, for a snapshot of the catalog. If one copy cannot be read, it tries the next.
func (l Library) Open(ctx context.Context, s catalog.Snapshot, opts OpenOptions) (*Snapshot, error) {
	identities, err := readIdentities(opts.IdentityFiles)
	if err != nil {
		return nil, err
	}
	first := s.Host
	for _, s.Host = range append([]string{first}, slices.DeleteFunc(slices.Clone(s.Holders), func(host string) bool { return host == first })...) {
		snapshot, failure := openFrom(ctx, l.openerOn(s.Host, s.Size), s.Name, s.Address(), identities, opts)
		if failure == nil {
			return snapshot, nil
		}
		if err = cmp.Or(err, failure); ctx.Err() != nil {
			break
		}
	}
	return nil, err
}

// OpenAt returns the data at a point. One in the archive is rebuilt in the temporary directory, and has no history.
func (l Library) OpenAt(ctx context.Context, point catalog.Point, opts OpenOptions) (*Snapshot, error) {
	route, err := l.RouteTo(point)
	if err != nil {
		return nil, err
	}
	if len(route.Chains) == 0 {
		return l.Open(ctx, route.Snapshot, opts)
	}
	segments, err := newUnwrapper(opts.IdentityFiles)
	if err != nil {
		return nil, err
	}
	defer segments.close()
	// An older snapshot may do if a newer one is damaged.
	for _, chain := range route.Chains {
		r := replayer{library: l, segments: segments, point: route.Point, opts: opts}
		snapshot, failure := r.run(ctx, chain)
		if failure == nil {
			return snapshot, nil
		}
		if err = cmp.Or(err, fmt.Errorf("%s cannot be reached: %w", point, failure)); r.keys != nil || fail.Invalid.Is(failure) || ctx.Err() != nil {
			break
		}
	}
	return nil, causeOf(ctx, err)
}

// Read opens a snapshot or a segment as it is stored, for another machine. It opens no other file.
func (s Shelf) Read(ctx context.Context, name string) (io.ReadCloser, error) {
	if !catalog.IsBackup(s.Origin.Cluster, name) {
		return nil, fail.Invalid.Errorf("%q is not a backup of %s", name, s.Origin.Cluster)
	}
	content, _, err := directory{path: s.Locate("")}.open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		err = fail.Stale.Wrap(err)
	}
	return content, err
}
