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
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// StoreOptions choose the snapshots of one cluster in one store. What is left empty comes from the bundle.
type StoreOptions struct {
	Store, Cluster string
	// RequireBundle makes a missing bundle an error. Otherwise Store alone is enough, as it must be after a disaster.
	RequireBundle bool
}

// ListSnapshots returns the snapshots in a store, oldest first. Without a store in opts, those that only other nodes have come
// before them, so that the last is still one that this machine can read.
func ListSnapshots(ctx context.Context, t Target, opts StoreOptions) ([]backup.Info, error) {
	ownStore := opts.Store == ""
	infos, err := opts.list(ctx, t)
	if err == nil && ownStore {
		infos = append(t.snapshotsElsewhere(ctx, opts.Cluster, infos), infos...)
	}
	if err == nil && len(infos) == 0 {
		t.Report.Progress(opts.whyEmpty())
	}
	return infos, err
}

// snapshotsElsewhere asks the nodes for what their directory stores have beyond here. It only warns of those that do not answer.
func (t Target) snapshotsElsewhere(ctx context.Context, cluster string, here []backup.Info) []backup.Info {
	others := []backup.Info{}
	b, err := bundle.Open(t.Assets)
	if err != nil || b.Config().Backup.Dir() == "" || b.Config().Name != cluster {
		return others
	}
	c, err := t.connect(b)
	if err != nil {
		return others
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	o, err := c.agents.Observe(ctx)
	if err != nil {
		t.Report.Progress("No node answers, so only this machine's snapshots are listed.")
		return others
	}
	answered := map[string]bool{b.HostName: true}
	for answer := range agentapi.AskAll(ctx, c.agents.Client, remote.Answering(o), agentapi.Snapshots, rpc.None{}) {
		answered[answer.From.Host] = answered[answer.From.Host] || answer.Err == nil
		for _, stored := range answer.Reply {
			info, ok := backup.Describe(stored.Location)
			if same := func(i backup.Info) bool { return i.Name == info.Name }; ok && !slices.ContainsFunc(here, same) && !slices.ContainsFunc(others, same) {
				info.Host, info.Cluster, info.Size = answer.From.Host, cluster, stored.Size
				others = append(others, info)
			}
		}
	}
	for _, n := range o.State.Config.Nodes {
		if !answered[n.Name] {
			t.Report.Progress(n.Name + " has not listed its snapshots.")
		}
	}
	slices.SortFunc(others, func(a, b backup.Info) int { return a.Taken.Compare(b.Taken) })
	return others
}

// NewestSnapshot returns the location of the newest snapshot. It refuses to choose between two clusters.
func NewestSnapshot(ctx context.Context, t Target, opts StoreOptions) (string, error) {
	newest, err := opts.newest(ctx, t)
	return newest.Location, err
}

func (o *StoreOptions) newest(ctx context.Context, t Target) (newest backup.Info, err error) {
	infos, err := o.list(ctx, t)
	if err != nil {
		return newest, err
	}
	if len(infos) == 0 {
		return newest, fmt.Errorf(`%s; check --store, or run "etcdpivot snapshot save"`, o.whyEmpty())
	}
	newest = infos[len(infos)-1]
	if other := slices.IndexFunc(infos, func(i backup.Info) bool { return !backup.SameCluster(i.Cluster, newest.Cluster) }); other >= 0 {
		return backup.Info{}, fail.Invalid.Errorf("%s holds snapshots of both %s and %s; choose with --cluster", o.Store, infos[other].Cluster, newest.Cluster)
	}
	return newest, nil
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
