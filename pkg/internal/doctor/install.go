package doctor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/image"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// checkInstall reports any conflict that install would refuse, and otherwise checks the files that install has written.
func (h Host) checkInstall(f *findings) {
	// An agent in a pod sees too little of its host to judge another bundle.
	// A bundle that already runs from another directory is not going to be installed.
	runsElsewhere := h.record.Address.IsValid() && !h.Bundle.Is(h.Bundle.Config().Paths.Assets)
	if h.Agent == nil && !runsElsewhere {
		if err := install.Conflict(h.Bundle, "/"); err != nil {
			f.fail(problem.DiskUnusable.Of(err))
			return
		}
	}
	h.checkWorkloads(f)
}

func (h Host) checkWorkloads(f *findings) {
	missing, installed := h.workloads()
	report := f.fail
	switch {
	case installed:
	case h.record.Address.IsValid() && h.Bundle.Is(h.Bundle.Config().Paths.Assets):
		// A host that has lost all its files looks like one that never had any.
		report = f.warn
	default:
		return
	}
	for _, file := range missing {
		report(problem.WorkloadMissing.New("%s is missing, so nothing starts that part of etcdpivot", file))
	}
}

// workloads lists the host's pods or units that have no file, and reports whether any is known to have been installed.
func (h Host) workloads() (missing []string, installed bool) {
	cfg := h.Bundle.Config()
	installed = h.Agent != nil && h.Agent.Pod.Revision != ""
	for _, w := range render.Workloads(cfg.Runtime, h.Bundle.HostName) {
		present := false
		for _, name := range w.FileNames() {
			content, err := os.ReadFile(filepath.Join(install.Dir(cfg), name))
			present = present || !errors.Is(err, fs.ErrNotExist)
			installed = installed || render.AssetsOf(name, content) == cfg.Paths.Assets
		}
		if !present {
			missing = append(missing, filepath.Join(install.Dir(cfg), w.File))
		}
	}
	return missing, installed
}

// checkImages runs only in the command on an installed host, because a pod cannot reach the container runtime.
func (h Host) checkImages(ctx context.Context) (f findings) {
	images := image.Local(h.Bundle.Config(), h.Bundle.HostName)
	if _, installed := h.workloads(); !installed || len(images) == 0 {
		return nil
	}
	const risk = "the kubelet may delete an image while no pod uses it"
	version, pins, err := image.Containerd(ctx)
	if err != nil {
		f.warn(problem.CannotPin.New("%s, and containerd cannot be asked whether ours is pinned: %w", risk, err).With(image.PinningVersions))
		return f
	}
	if !pins {
		f.warn(problem.CannotPin.New("%s, and containerd %s cannot pin one", risk, version).With(image.PinningVersions))
	}
	for _, name := range images {
		switch present, pinned, err := image.Find(ctx, name); {
		case err != nil:
			f.warn(problem.CannotPin.New("containerd cannot be asked for %s: %w", name, err).With(image.PinningVersions))
		case !present:
			f.warn(problem.ImageMissing.New("containerd has no image %s, and no registry serves it", name).With(image.PinCommand(name)))
		case !pinned:
			f.warn(problem.ImageUnpinned.New("%s is not pinned, and %s", name, risk).With(image.PinCommand(name)))
		case pins:
			f.ok("%s is pinned", name)
		}
	}
	return f
}
