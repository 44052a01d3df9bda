// Package backup takes etcd's snapshots to a store and back, and checks them on both ways.
package backup

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
)

// store is a flat set of named objects.
type store interface {
	// put stores what fill writes, and has check read that back. If either fails, nothing is left under the name.
	put(ctx context.Context, name string, fill func(io.Writer) error, check func(io.Reader) error) error
	open(ctx context.Context, name string) (content io.ReadCloser, size int64, err error)
	list(ctx context.Context) ([]object, error)
	remove(ctx context.Context, name string) error
	// locate returns what Fetch takes for that name, and for "" the store itself.
	locate(name string) string
	close()
}

type object struct {
	name string
	size int64
}

func openStore(text string) (store, error) {
	where, err := api.ParseStore(text)
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	return storeAt(where)
}

func storeAt(where api.Store) (store, error) {
	if where.Bucket != "" {
		return openBucket(where)
	}
	abs, err := filepath.Abs(where.Dir)
	return directory(abs), err
}

// List returns a cluster's snapshots, oldest first, or every cluster's if cluster is empty.
// A directory that does not exist yet holds none.
func List(ctx context.Context, store, cluster string) ([]Info, error) {
	s, err := openStore(store)
	if err != nil {
		return nil, err
	}
	defer s.close()
	return list(ctx, s, cluster)
}

func list(ctx context.Context, s store, cluster string) ([]Info, error) {
	objects, err := s.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", s.locate(""), err)
	}
	infos := []Info{}
	for _, o := range objects {
		if info, ok := parseName(o.name); ok && (cluster == "" || info.Cluster == cluster) {
			info.Location, info.Size = s.locate(o.name), o.size
			infos = append(infos, info)
		}
	}
	slices.SortStableFunc(infos, func(a, b Info) int { return a.Taken.Compare(b.Taken) })
	return infos, nil
}
