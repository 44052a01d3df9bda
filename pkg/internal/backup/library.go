package backup

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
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
	store    store.Store
	watchdog store.Watchdog
	nodes    []Node
}

// OpenLibrary sends no request.
func OpenLibrary(shelf Shelf, nodes ...Node) (l Library, err error) {
	l = Library{shelf: shelf, watchdog: store.NewWatchdog(), nodes: nodes}
	l.store, err = shelf.Open(l.watchdog)
	return l, err
}

// list gives up on a directory that hangs, which must not keep a rescue from the nodes' own stores.
func (l Library) list(ctx context.Context, cluster string) (catalog.Listing, error) {
	listed := make(chan catalog.Listing, 1)
	if err := l.watchdog.Run(ctx, func(ctx context.Context) error {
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
	l.Catalog = catalog.Read(cluster, l.shelf.Now(), listings...)
	return l, nil
}

// Close ends the connections to the store.
func (l Library) Close() { l.store.Close() }

func (l Library) openerOn(host string, size int64) snapshot.Opener {
	i := slices.IndexFunc(l.nodes, func(n Node) bool { return n.Host == host })
	if i < 0 {
		return l.store.Open
	}
	return func(ctx context.Context, name string) (io.ReadCloser, int64, error) {
		content, err := l.nodes[i].Open(ctx, name)
		return content, size, err
	}
}

// Open is like snapshot.Open, for a snapshot of the catalog. If one copy cannot be read, it tries the next.
func (l Library) Open(ctx context.Context, s catalog.Snapshot, opts snapshot.OpenOptions) (*snapshot.Snapshot, error) {
	identities, err := snapshot.ReadIdentities(opts.IdentityFiles)
	if err != nil {
		return nil, err
	}
	first := s.Host
	for _, s.Host = range append([]string{first}, slices.DeleteFunc(slices.Clone(s.Holders), func(host string) bool { return host == first })...) {
		opened, failure := snapshot.OpenFrom(ctx, l.openerOn(s.Host, s.Size), s.Name, s.Address(), identities, opts)
		if failure == nil {
			return opened, nil
		}
		if err = cmp.Or(err, failure); ctx.Err() != nil {
			break
		}
	}
	return nil, err
}

// OpenPiece opens a piece of the archive as it is stored.
func (l Library) OpenPiece(ctx context.Context, p *catalog.Piece) (io.ReadCloser, error) {
	stored, _, err := l.openerOn(p.Host, 0)(ctx, p.Name())
	return stored, err
}

// LocatePiece returns the path or URL of a piece of the archive.
func (l Library) LocatePiece(p *catalog.Piece) string { return l.store.Locate(p.Name()) }
