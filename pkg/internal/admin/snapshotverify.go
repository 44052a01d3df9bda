package admin

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
)

// VerifySnapshot reads and checks the snapshot at a path or URL, and describes what it holds.
func VerifySnapshot(ctx context.Context, t Target, location string, opts backup.OpenOptions) (backup.Contents, error) {
	opts.Neighbours, opts.Quota = t.localNeighbours()
	snapshot, err := t.openSnapshot(ctx, location, opts)
	if err != nil {
		return backup.Contents{}, err
	}
	defer snapshot.Close()
	return snapshot.Contents, nil
}

// openSnapshot is backup.Open that reports its progress, and warns of a hash that was not checked.
func (t Target) openSnapshot(ctx context.Context, location string, opts backup.OpenOptions) (*backup.Snapshot, error) {
	opts.S3 = bundle.S3Of(t.Assets)
	var finish func()
	opts.Progress, finish = t.Report.Transfer("Verifying")
	s, err := backup.Open(ctx, location, opts)
	if finish(); err != nil {
		return nil, err
	}
	switch s.HashProblem {
	case backup.HashMissing:
		t.Report.Warn("the snapshot has no SHA-256. Its pages and records are sound, but a changed byte within a value cannot be seen.")
	case backup.HashMismatch:
		t.Report.Warn("the snapshot does not match its SHA-256. Its pages and records are sound, but some value is probably damaged.")
	}
	return s, nil
}
