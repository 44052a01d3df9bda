package snapshots

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
)

// kubeadmDataDir is where a stock etcd usually keeps its data.
const kubeadmDataDir = "/var/lib/etcd"

// LocalNeighbours lists the directories where an etcd on this machine may keep its data, and the bundle's quota.
// A snapshot must leave them room to grow. No room is kept for a directory that holds no database.
func LocalNeighbours(t admin.Target) (dirs []datadir.Dir, quota api.Size) {
	var defaults api.Cluster
	defaults.Default()
	if b, err := bundle.Open(t.Assets); err == nil {
		dirs, quota = append(dirs, admin.DataDirOf(b, "")), b.Config().Storage.Quota
	}
	return append(dirs, datadir.Dir{Data: defaults.Storage.DataDir}, datadir.Dir{Data: kubeadmDataDir}), quota
}

// observedNeighbours lists every host's data directory, since this machine may be any of them.
func observedNeighbours(o view.Observation, cfg *api.Cluster) (dirs []datadir.Dir) {
	for _, h := range o.Hosts {
		if h.Report != nil {
			dirs = append(dirs, datadir.Of(cfg, h.Name, h.Report.DataDir))
		}
	}
	for _, h := range cfg.Hosts() {
		dirs = append(dirs, datadir.Of(cfg, h.Name, ""))
	}
	return dirs
}
