package archive

import (
	"context"
	"errors"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/store"
)

// SaveBase is Save for a snapshot that the cluster's archive can start from. Member is the one that the source streams from.
func SaveBase(ctx context.Context, source backup.Source, member Member, opts backup.Options) (backup.Saved, error) {
	base := catalog.Piece{Origin: opts.Origin, Suffix: catalog.BaseSuffix}
	bounded := func(ctx context.Context) (backup.Stream, error) {
		stream, err := source(ctx)
		if err != nil {
			return backup.Stream{}, err
		}
		after, err := member.Changes(ctx, 0)
		if err != nil {
			return backup.Stream{}, errors.Join(err, stream.Close())
		}
		base.First, base.Last, base.Time = stream.Tip.Revision, after.Newest, opts.Now()
		return stream, nil
	}
	// The base comes before the pruning, which may remove the only other one.
	opts.AfterSave = func(ctx context.Context, s store.Store, snapshot catalog.Snapshot) error {
		base.Tag = catalog.BaseTag(snapshot)
		return s.Write(ctx, base.Name(), nil)
	}
	return backup.Save(ctx, bounded, opts)
}
