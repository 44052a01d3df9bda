package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// StoreOptions choose the snapshots of one cluster in one store. What is left empty comes from the bundle.
type StoreOptions struct {
	Store, Cluster string
	// RequireBundle makes a missing bundle an error. Otherwise Store alone is enough, as it must be after a disaster.
	RequireBundle bool
}

// ListSnapshots returns the snapshots in a store, oldest first.
func ListSnapshots(ctx context.Context, t Target, opts StoreOptions) ([]backup.Info, error) {
	infos, err := opts.list(ctx, t)
	if err == nil && len(infos) == 0 {
		t.Report.Progress(opts.whyEmpty())
	}
	return infos, err
}

// NewestSnapshot returns the location of the newest snapshot. It refuses to choose between two clusters.
func NewestSnapshot(ctx context.Context, t Target, opts StoreOptions) (string, error) {
	infos, err := opts.list(ctx, t)
	if err != nil {
		return "", err
	}
	if len(infos) == 0 {
		return "", fmt.Errorf(`%s; check --store, or run "etcdpivot snapshot save"`, opts.whyEmpty())
	}
	newest := infos[len(infos)-1]
	if other := slices.IndexFunc(infos, func(i backup.Info) bool { return !backup.SameCluster(i.Cluster, newest.Cluster) }); other >= 0 {
		return "", fail.Invalid.Errorf("%s holds snapshots of both %s and %s; choose with --cluster", opts.Store, infos[other].Cluster, newest.Cluster)
	}
	return newest.Location, nil
}

// list fills in the options from the bundle, and reads the store.
func (o *StoreOptions) list(ctx context.Context, t Target) ([]backup.Info, error) {
	_, statErr := os.Stat(bundle.Dir(t.Assets).ConfigFile())
	if o.Store == "" || o.Cluster == "" && (statErr == nil || o.RequireBundle) {
		b, err := bundle.Open(t.Assets)
		if err != nil {
			return nil, fmt.Errorf("%w, or give --store and --cluster", err)
		}
		o.Store, o.Cluster = cmp.Or(o.Store, b.Config().Backup.Store), cmp.Or(o.Cluster, b.Config().Name)
	}
	infos, err := backup.List(ctx, o.Store, o.Cluster, bundle.S3Of(t.Assets))
	for _, info := range infos {
		if info.Misdated {
			t.warnOfMisdated(info.Location)
		}
	}
	return infos, err
}

func (t Target) warnOfMisdated(location string) {
	t.Report.Warn(location + " is dated in the future, and does not count as the newest. Check this host's clock; if that is right, rename or delete the snapshot.")
}

func (o *StoreOptions) whyEmpty() string {
	if where, _ := api.ParseStore(o.Store); where.Dir != "" {
		if _, err := os.Stat(where.Dir); errors.Is(err, fs.ErrNotExist) {
			return fmt.Sprintf("%s does not exist, and so holds no snapshot of %s", o.Store, cmp.Or(o.Cluster, "any cluster"))
		}
	}
	return fmt.Sprintf("%s holds no snapshot of %s", o.Store, cmp.Or(o.Cluster, "any cluster"))
}
