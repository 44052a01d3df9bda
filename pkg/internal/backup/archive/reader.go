package archive

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
)

// Filter says what a Reader must be able to show.
type Filter struct {
	Match func(key []byte) bool
	// KeysOnly means that no value will be asked for.
	KeysOnly bool
}

// Reader shows some keys at one point after another. It checks each point as OpenAt does, but builds no database.
// While the points lie in one chain, it reads the snapshot and each segment only once, unless its journal overflows.
type Reader struct {
	Library backup.Library
	Filter  Filter

	base *snapshot.Snapshot
	// These are set if the base is that of a chain.
	replay  *replay
	journal *journal
	// journalLimit replaces the constant in tests.
	journalLimit int64
}

// Seek moves to a point, and describes it. For one in the archive the sizes are not known.
func (r *Reader) Seek(ctx context.Context, point catalog.Point, opts snapshot.OpenOptions) (dbfile.Contents, error) {
	route, err := r.Library.RouteTo(point)
	if err != nil {
		return dbfile.Contents{}, err
	}
	if len(route.Chains) == 0 {
		r.Close()
		if r.base, err = r.Library.Open(ctx, route.Snapshot, opts); err != nil {
			return dbfile.Contents{}, err
		}
		return r.base.Contents, nil
	}
	contents, err := r.seek(ctx, route, opts)
	if err != nil {
		// The replay may have stopped in the middle of a segment.
		r.Close()
		return dbfile.Contents{}, unreachable(ctx, point, err)
	}
	return contents, nil
}

func (r *Reader) seek(ctx context.Context, route catalog.Route, opts snapshot.OpenOptions) (c dbfile.Contents, err error) {
	if !r.follows(route) {
		r.Close()
		if err := r.begin(ctx, route.Chains, opts); err != nil {
			return c, err
		}
	}
	s, err := r.journal.seek(route.Point, r.replay.start())
	if err != nil {
		return c, err
	}
	if err := r.replay.follow(ctx, s, r.journal); err != nil {
		return c, err
	}
	c = dbfile.Contents{Revision: s.at.revision, Keys: s.at.keys, Origin: r.base.Origin, Cluster: r.replay.cluster()}
	c.Replayed, err = r.replay.confirm(ctx, s.at, r.journal)
	return c, err
}

// follows reports whether the open chain will do. Any gives the same keys for a revision, but a time needs the newest.
func (r *Reader) follows(route catalog.Route) bool {
	if r.journal == nil || !r.journal.holds(route.Point) {
		return false
	}
	i := slices.IndexFunc(route.Chains, func(c catalog.Chain) bool { return c.Base.Name() == r.replay.chain.Base.Name() })
	return i == 0 || i > 0 && route.Point.Revision > 0 && route.Chains[0].Base.Origin.SameHistory(r.replay.chain.Base.Origin)
}

func (r *Reader) begin(ctx context.Context, chains []catalog.Chain, opts snapshot.OpenOptions) (err error) {
	if r.replay, err = beginReplay(ctx, r.Library, chains, opts); err != nil {
		return err
	}
	r.base = r.replay.base
	j := &journal{filter: r.Filter, opts: opts, limit: cmp.Or(r.journalLimit, journalLimit)}
	if err := j.newFile(); err != nil {
		return err
	}
	r.journal = j
	return cmp.Or(r.base.Walk(func(revision, record []byte) { r.replay.keys.Apply(revision, record) }), ctx.Err())
}

// View is like dbfile.View, at the point of the last Seek. Match must accept no key that the filter does not.
func (r *Reader) View(match func(key []byte) bool, read func(dbfile.Index) error) error {
	if r.journal == nil {
		return r.base.View(nil, match, read)
	}
	revision := r.journal.seeker.at.revision
	return r.journal.read(func(all entries) error { return r.base.View(all.upTo(revision), match, read) })
}

// Close removes the temporary files. A later Seek begins anew.
func (r *Reader) Close() {
	if r.journal != nil {
		r.journal.close()
	}
	if r.replay != nil {
		r.replay.segments.close()
	}
	if r.base != nil {
		_ = r.base.Close()
	}
	r.base, r.replay, r.journal = nil, nil, nil
}
