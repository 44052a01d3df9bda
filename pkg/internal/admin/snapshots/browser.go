package snapshots

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/archive"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
)

// browser shows the keys that its filter accepts, in the source and at other points of the store. It lists the store once.
type browser struct {
	source Source
	filter archive.Filter

	stores *Stores
	points *archive.Reader
}

func (b *browser) close() {
	if b.points != nil {
		b.points.Close()
	}
	if b.stores != nil {
		b.stores.Close()
	}
	b.points, b.stores = nil, nil
}

// viewSource calls read with the source's keys, and returns what point it was.
func (b *browser) viewSource(ctx context.Context, t admin.Target, read func(dbfile.Index) error) (dbfile.Contents, error) {
	if b.source.From == "" {
		return b.viewPoint(ctx, t, b.source.Point, b.filter.Match, read)
	}
	snapshot, err := open(ctx, t, b.source)
	if err != nil {
		return dbfile.Contents{}, err
	}
	defer snapshot.Close()
	return snapshot.Contents, snapshot.View(nil, b.filter.Match, read)
}

// viewPoint reads a point of the store. Match must accept no key that the filter does not.
func (b *browser) viewPoint(
	ctx context.Context, t admin.Target, point catalog.Point, match func(key []byte) bool, read func(dbfile.Index) error,
) (dbfile.Contents, error) {
	if b.points == nil {
		if err := b.list(ctx, t); err != nil {
			b.close()
			return dbfile.Contents{}, err
		}
	}
	opts, finish := reporting(t, b.source.Open)
	opts.Neighbours, opts.Quota = LocalNeighbours(t)
	contents, err := b.points.Seek(ctx, point, opts)
	finish()
	if err != nil {
		return contents, err
	}
	warnOfHash(t, contents.HashProblem)
	if contents.Replayed != nil {
		t.Report.Progress(DescribeReplay(contents))
	}
	return contents, b.points.View(match, read)
}

func (b *browser) list(ctx context.Context, t admin.Target) (err error) {
	if b.stores, err = findStores(ctx, t, b.source.Store); err != nil {
		return err
	}
	history, err := b.stores.History(ctx, false)
	if err != nil {
		return err
	}
	b.points = &archive.Reader{Library: b.source.narrow(history), Filter: b.filter}
	return nil
}
