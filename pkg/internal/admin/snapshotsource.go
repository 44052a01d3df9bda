package admin

import (
	"context"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
)

// Source is a snapshot, or a point of a store's archive.
type Source struct {
	// From is a path, a URL, or backup.Stdin. If it is empty, the other fields count.
	From  string
	Store StoreOptions
	Point backup.Point
	Open  backup.OpenOptions
}

// String names it for a message.
func (s Source) String() string {
	if s.From != "" {
		return s.From
	}
	return fmt.Sprint("the archive ", s.Point)
}

// open verifies the snapshot, or rebuilds the point.
func (t Target) open(ctx context.Context, s Source) (*backup.Snapshot, error) {
	if s.From != "" {
		return t.openSnapshot(ctx, s.From, s.Open)
	}
	newest, err := s.Store.newest(ctx, t)
	if err != nil {
		return nil, err
	}
	var finish func()
	s.Open.S3 = bundle.S3Of(t.Assets)
	s.Open.Progress, finish = t.Report.Transfer("Rebuilding")
	defer finish()
	return backup.OpenAt(ctx, s.Store.Store, newest.Cluster, s.Point, s.Open)
}
