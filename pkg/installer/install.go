package installer

import (
	"cmp"
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/machines"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
)

// InstallOptions say which bundle to install, and where.
type InstallOptions struct {
	// Assets is the host's bundle. The default is api.DefaultAssets.
	Assets string
	// Root installs into the file system that is mounted there, and starts nothing. The default is this machine.
	Root string
	// Binary is the etcdpivot program that the units run. It is required under the runtime Systemd.
	Binary string
	// MayPause accepts a pause in service, where a bundle from "etcdpivot adopt" takes over a member that the quorum cannot spare.
	MayPause bool
	// Warn, if set, is told of each problem that does not stop the call.
	Warn func(message string)
}

// Install copies a host's bundle to its place, and activates its static pods or systemd units.
// It returns their files. It refuses to replace those of another cluster or host.
func Install(ctx context.Context, opts InstallOptions) ([]string, error) {
	if err := checkHost(ctx); err != nil {
		return nil, classify(ctx, err)
	}
	target := admin.Target{Assets: cmp.Or(opts.Assets, api.DefaultAssets), Report: reporter{warn: opts.Warn}}
	installed, err := machines.Install(ctx, target, install.Options{Root: cmp.Or(opts.Root, "/"), Binary: opts.Binary, MayPause: opts.MayPause})
	return installed.Files, classify(ctx, err)
}
