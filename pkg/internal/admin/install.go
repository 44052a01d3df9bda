package admin

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

// Install installs a host's bundle, and returns the manifests or units that are now in place.
// It returns them beside the error if only enabling the units failed.
func Install(ctx context.Context, t Target, opts install.Options) ([]string, error) {
	b, err := bundle.OpenHost(t.Assets)
	if err != nil {
		return nil, err
	}
	switch {
	case opts.Binary != "":
		err = self.Check(opts.Binary)
	case b.Config().Runtime == api.RuntimeSystemd:
		opts.Binary, err = self.Binary()
	}
	if err != nil {
		return nil, err
	}
	files, err := install.Run(ctx, b, opts)
	if err != nil {
		return files, err
	}
	if err := install.PinImages(ctx, b, opts); err != nil {
		t.Report.Warn(err.Error())
	}
	return files, nil
}
