package backup

import (
	"context"
	"errors"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
)

// SaveBase is Save for a snapshot that the cluster's archive can start from. Member is the one that the source streams from.
func SaveBase(ctx context.Context, source Source, member Member, opts Options) (Saved, error) {
	base := catalog.Piece{Origin: opts.Origin, Suffix: catalog.BaseSuffix}
	bounded := func(ctx context.Context) (Stream, error) {
		stream, err := source(ctx)
		if err != nil {
			return Stream{}, err
		}
		after, err := member.Changes(ctx, 0)
		if err != nil {
			return Stream{}, errors.Join(err, stream.Close())
		}
		base.First, base.Last, base.Time = stream.Tip.Revision, after.Newest, opts.now()
		return stream, nil
	}
	// The base comes before the pruning, which may remove the only other one.
	opts.saved = func(ctx context.Context, s store, snapshot catalog.Snapshot) error {
		base.Tag = catalog.BaseTag(snapshot)
		return s.write(ctx, base.Name(), nil)
	}
	return Save(ctx, bounded, opts)
}
