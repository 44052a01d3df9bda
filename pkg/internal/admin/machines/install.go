package machines

import (
	"context"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/self"
)

// Installed is the result of Install.
type Installed struct {
	Changed bool `json:"changed"`
	// Files are the manifests or units that are now in place.
	Files []string `json:"files"`
}

// Install installs a host's bundle. It returns the result beside the error if only enabling the units failed.
func Install(ctx context.Context, t admin.Target, opts install.Options) (Installed, error) {
	b, err := bundle.OpenHost(t.Assets)
	if err != nil {
		return Installed{}, err
	}
	changed := install.Track(b.Config(), opts.Root)
	files, err := installBundle(ctx, t, b, opts)
	return Installed{changed(), files}, err
}

func installBundle(ctx context.Context, t admin.Target, b *bundle.Bundle, opts install.Options) (_ []string, err error) {
	switch {
	case opts.Binary != "":
		err = self.Check(opts.Binary)
	case b.Config().Runtime == api.RuntimeSystemd:
		opts.Binary, err = self.Binary()
	}
	if err != nil {
		return nil, err
	}
	if b, err = takeOver(ctx, t, b, opts); err != nil {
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

// takeOver swaps the host's stock member, if it has one. It returns b with the newest cluster state, because a bundle
// from adopt may be used again long after the adoption.
func takeOver(ctx context.Context, t admin.Target, b *bundle.Bundle, opts install.Options) (*bundle.Bundle, error) {
	if b.State.Migration == nil {
		return b, nil
	}
	if filepath.Clean(opts.Root) != "/" {
		return nil, fail.Unsafe.Errorf(`this bundle takes over a running member, so install it on its own host without --root; after the adoption, "etcdpivot apply --reissue" writes an ordinary one`)
	}
	if installed, err := bundle.OpenHost(b.Config().Paths.Assets); err == nil && installed.State.Newer(b.State) {
		b.State = installed.State
	}
	if o, err := t.Observe(ctx, b); err == nil && o.State.Newer(b.State) {
		b.State = o.State
	}
	if _, listed := b.State.Migration.MemberOn(b.HostName); !listed {
		return b, nil
	}
	return b, swap.Adopt(ctx, b, opts, swap.Options{MayPause: opts.MayPause, Report: t.Report})
}
