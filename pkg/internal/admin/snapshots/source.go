// Package snapshots holds the workflows that save, find, verify, read and convert backups.
package snapshots

import (
	"context"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/archive"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Source is a snapshot, or a point in a cluster's backups.
type Source struct {
	// From is a path, a URL, NODE:PATH, or backup.Stdin. If it is empty, the other fields count.
	From  string
	Store StoreOptions
	Point catalog.Point
	// SnapshotOnly takes the newest snapshot from before the point, even if the archive goes further.
	SnapshotOnly bool
	Open         snapshot.OpenOptions
}

// String names it for a message.
func (s Source) String() string {
	if s.From != "" {
		return s.From
	}
	return fmt.Sprint("the backup ", s.Point)
}

// narrow returns those of a cluster's backups that the source may use.
func (s Source) narrow(history Shelved) backup.Library {
	if s.SnapshotOnly {
		history.Catalog = history.WithoutArchive()
	}
	return history.Library
}

// Verified is a snapshot that has been read and checked.
type Verified struct {
	Location string `json:"location"`
	dbfile.Contents
}

// Verify reads and checks a snapshot, and describes what it holds.
func Verify(ctx context.Context, t admin.Target, source Source) (Verified, error) {
	snapshot, err := open(ctx, t, source)
	if err != nil {
		return Verified{}, err
	}
	defer snapshot.Close()
	return Verified{snapshot.Location, snapshot.Contents}, nil
}

// open verifies the snapshot, or rebuilds the point. It leaves room for a member on this machine.
func open(ctx context.Context, t admin.Target, source Source) (*snapshot.Snapshot, error) {
	source.Open.Neighbours, source.Open.Quota = LocalNeighbours(t)
	if source.From != "" {
		return OpenLocation(ctx, t, source.From, source.Open)
	}
	s, err := findStores(ctx, t, source.Store)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	history, err := s.History(ctx, false)
	if err != nil {
		return nil, err
	}
	return OpenAt(ctx, t, history, source)
}

func OpenAt(ctx context.Context, t admin.Target, history Shelved, source Source) (*snapshot.Snapshot, error) {
	return read(t, source.Open, func(opts snapshot.OpenOptions) (*snapshot.Snapshot, error) {
		return archive.OpenAt(ctx, source.narrow(history), source.Point, opts)
	})
}

// onNode matches a location as "snapshot list" prints one that only other nodes have.
var onNode = regexp.MustCompile(`^[^/:]+:(/[^/].*)$`)

// OpenLocation looks on the nodes for a snapshot of their store that this machine does not have.
func OpenLocation(ctx context.Context, t admin.Target, location string, opts snapshot.OpenOptions) (*snapshot.Snapshot, error) {
	file, namesNode := location, onNode.FindStringSubmatch(location)
	if namesNode != nil {
		file = namesNode[1]
	}
	_, isNamed := catalog.ParseName(path.Base(file))
	if _, err := os.Stat(location); err != nil && isNamed && path.IsAbs(file) {
		if s, err := findStores(ctx, t, StoreOptions{}); err == nil {
			defer s.Close()
			all, _ := s.Browse(ctx)
			for _, found := range all {
				if i := slices.IndexFunc(found.Snapshots, func(s catalog.Snapshot) bool { return s.Location == file }); i >= 0 {
					return read(t, opts, func(opts snapshot.OpenOptions) (*snapshot.Snapshot, error) {
						return found.Open(ctx, found.Snapshots[i], opts)
					})
				}
			}
		}
		if namesNode != nil {
			return nil, fail.Invalid.Errorf(`no node that answers has %s; name one that "etcdpivot snapshot list" shows`, file)
		}
	}
	return read(t, opts, func(opts snapshot.OpenOptions) (*snapshot.Snapshot, error) { return snapshot.Open(ctx, location, opts) })
}

// read reports the progress of open.
func read(t admin.Target, opts snapshot.OpenOptions, open func(snapshot.OpenOptions) (*snapshot.Snapshot, error)) (*snapshot.Snapshot, error) {
	opts, finish := reporting(t, opts)
	s, err := open(opts)
	finish()
	if err != nil {
		return nil, err
	}
	warnOfHash(t, s.HashProblem)
	return s, nil
}

// reporting completes the options with the bundle's access to S3, and with a progress bar that the caller must finish.
func reporting(t admin.Target, opts snapshot.OpenOptions) (_ snapshot.OpenOptions, finish func()) {
	opts.S3 = bundle.S3Of(t.Assets)
	opts.Progress, finish = t.Report.Transfer("Verifying")
	return opts, finish
}

func warnOfHash(t admin.Target, problem dbfile.HashProblem) {
	switch problem {
	case dbfile.HashMissing:
		t.Report.Warn("the snapshot has no SHA-256. Its pages and records are sound, but a changed byte within a value cannot be seen.")
	case dbfile.HashMismatch:
		t.Report.Warn("the snapshot does not match its SHA-256. Its pages and records are sound, but some value is probably damaged.")
	}
}
