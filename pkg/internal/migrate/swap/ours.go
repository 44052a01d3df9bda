package swap

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/image"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// workload is one of etcdpivot's own two programs on the host.
type workload struct {
	service.Service
	render.Workload
}

func (s *swap) gateway() workload { return s.workload(0, "gateway") }
func (s *swap) node() workload    { return s.workload(1, "node") }

func (s *swap) workload(i int, command string) workload {
	cfg := s.config()
	w := render.Workloads(cfg.Runtime, s.bundle.HostName)[i]
	if cfg.Runtime == api.RuntimeSystemd {
		return workload{service.Unit(filepath.Join(install.Dir(cfg), w.File)), w}
	}
	pod := service.Pod{Manifest: filepath.Join(install.Dir(cfg), w.File), Kind: service.Kind{Command: "etcdpivot", Subcommand: command}}
	// A rollout gives the node's pod its other name.
	for _, name := range w.FileNames() {
		if renamed := (service.Pod{Manifest: filepath.Join(install.Dir(cfg), name), Kind: pod.Kind}); renamed.Defined(context.Background()) {
			pod = renamed
		}
	}
	return workload{pod, w}
}

// define leaves a manifest or unit that is there as it is.
func (s *swap) define(ctx context.Context, w workload) error {
	if _, pod := w.Service.(service.Pod); pod && w.Defined(ctx) || w.Running(ctx) {
		return nil
	}
	return w.Define(ctx, func(path string) error { return w.Write(path, s.config(), s.bundle.HostName) })
}

func (s *swap) ourSide() side {
	return side{s.node(), state.RunnerEtcdpivot, ourPlace(datadir.Of(s.config(), s.bundle.HostName, "")), s.cluster}
}

func (s *swap) stockSide() side {
	return side{service.Of(s.host.Etcd, service.Etcd(s.config().Ports.Peer)), state.RunnerStock, stockPlace(s.host), s.cluster}
}

// removeOurs deletes the node's and the gateway's manifests or units. It leaves the directories only if they hold something.
func (s *swap) removeOurs(ctx context.Context) error {
	ctx, cancel := s.limit(context.WithoutCancel(ctx))
	defer cancel()
	err := errors.Join(s.node().Remove(ctx), s.gateway().Remove(ctx))
	for _, root := range datadir.Of(s.config(), s.bundle.HostName, "").Roots() {
		_ = os.Remove(root)
	}
	return err
}

// checkImages refuses an image that can only have been imported, and warns of one that would be pulled while the member is down.
func (s *swap) checkImages(ctx context.Context, names ...string) error {
	for _, name := range slices.Compact(names) {
		switch present, _, err := image.Find(ctx, name); {
		case err != nil || present:
		case strings.HasPrefix(name, "localhost/"):
			return fail.Unsafe.Errorf(`containerd has no image %s; import it with "ctr -n k8s.io images import"`, name)
		default:
			s.Report.Warn("containerd has no image " + name + " yet, so the kubelet has to pull it first.")
		}
	}
	return nil
}
