package agent

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/rollout"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/logsink"
)

// RunNode opens a node's bundle, and runs its agent until ctx ends. The pod has no name unless it is a static pod's.
func RunNode(ctx context.Context, assets string, pod *rollout.Slot, opts Options) (err error) {
	if absolute, err := filepath.Abs(opts.DataDir); err == nil && opts.DataDir != "" {
		opts.DataDir = absolute
	}
	if opts.Bundle, err = OpenBundle(assets, opts.DataDir); err != nil {
		return err
	}
	logsink.Configure(opts.Bundle.Config().Log)
	if opts.Bundle.HostName == api.BootstrapName {
		return fail.Invalid.Errorf(`%s is the bootstrap host's bundle; run "etcdpivot bootstrap" with it`, opts.Bundle.Dir)
	}
	if pod.Name != "" {
		return runInPod(ctx, pod, opts)
	}
	a, err := New(opts)
	if err != nil {
		return err
	}
	// A node's agent returns only when it is told to stop, which is no failure.
	_ = a.Run(ctx)
	return nil
}

func runInPod(ctx context.Context, pod *rollout.Slot, opts Options) error {
	if !slices.Contains(render.NodeNames[:], pod.Name) {
		return fail.Invalid.Errorf("--pod is %q; write %s, as the rendered manifest does", pod.Name, render.NodeName)
	}
	dir := opts.Bundle.Dir
	pod.Bundle, pod.Manifests, opts.Pod = dir, opts.Bundle.Config().Paths.Manifests, pod
	return pod.Run(ctx, func() (_ rollout.Agent, err error) {
		// The bundle is read again, because the other pod may have changed it.
		if opts.Bundle, err = bundle.OpenHost(string(dir)); err != nil {
			return nil, err
		}
		return New(opts)
	})
}
