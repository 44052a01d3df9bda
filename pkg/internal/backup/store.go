// Package backup saves verified etcd snapshots to a directory or S3 bucket and reads them back, for the agent and the commands.
package backup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

// clockTolerance is how far in the future a snapshot may be dated, since the savers' clocks differ.
const clockTolerance = time.Hour

// store is a flat set of named objects.
type store interface {
	// put stores what fill writes, and has check read that back. If either fails, nothing is left under the name.
	put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error
	// write stores a small object in one step.
	write(ctx context.Context, name string, content []byte) error
	// below returns the store in a subdirectory, which shares this one's connections.
	below(name string) store
	open(ctx context.Context, name string) (content io.ReadCloser, size int64, err error)
	list(ctx context.Context) ([]object, error)
	remove(ctx context.Context, name string) error
	// locate returns the location that Open accepts for that name, or the store's own for "".
	locate(name string) string
	close()
}

type object struct {
	name string
	size int64
}

// openStore opens a store that reports the progress of slow operations to the watchdog, which may be nil.
func openStore(text string, reach api.S3, wd watchdog) (store, error) {
	where, err := api.ParseStore(text)
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	return storeAt(where, reach, wd)
}

func storeAt(where api.Store, reach api.S3, wd watchdog) (store, error) {
	if where.Bucket != "" {
		return openBucket(where, reach, wd)
	}
	abs, err := filepath.Abs(where.Dir)
	return directory{abs, wd}, err
}

// List returns a cluster's snapshots, oldest first, or every cluster's if cluster is empty. Misdated ones come first,
// so that the last is really the newest. A directory that does not exist yet is empty.
func List(ctx context.Context, store, cluster string, reach api.S3) ([]Info, error) {
	s, err := openStore(store, reach, nil)
	if err != nil {
		return nil, err
	}
	defer s.close()
	infos, err := list(ctx, s, cluster)
	if err != nil {
		return nil, err
	}
	archives := map[string]catalogue{}
	for i, info := range infos {
		if _, listed := archives[info.Cluster]; !listed {
			if archives[info.Cluster], err = readCatalogue(ctx, s, info.Cluster); err != nil {
				return nil, err
			}
		}
		for _, c := range archives[info.Cluster].chains() {
			if c.snapshot.Name == info.Name && c.whole() {
				infos[i].Restorable = &c.Span
			}
		}
	}
	return infos, nil
}

func list(ctx context.Context, s store, cluster string) ([]Info, error) {
	objects, err := s.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", s.locate(""), err)
	}
	infos, horizon := []Info{}, fault.Now().Add(clockTolerance)
	for _, o := range objects {
		if info, ok := parseName(o.name); ok && (cluster == "" || SameCluster(info.Cluster, cluster)) {
			info.Cluster, info.Location, info.Size = cmp.Or(cluster, info.Cluster), s.locate(o.name), o.size
			info.Misdated = info.Taken.After(horizon)
			infos = append(infos, info)
		}
	}
	slices.SortStableFunc(infos, func(a, b Info) int { return a.Taken.Compare(b.Taken) })
	if first := slices.IndexFunc(infos, func(i Info) bool { return i.Misdated }); first >= 0 {
		return slices.Concat(infos[first:], infos[:first]), nil
	}
	return infos, nil
}
