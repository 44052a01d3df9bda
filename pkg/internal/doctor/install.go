package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/image"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
)

// checkInstall reports any conflict that install would refuse, and otherwise checks the files that install has written.
func (h Host) checkInstall(f *findings) {
	// An agent in a pod sees too little of its host to judge another bundle.
	// A bundle that already runs from another directory is not going to be installed.
	runsElsewhere := h.record.Address.IsValid() && !h.Bundle.Is(h.Bundle.Config().Paths.Assets)
	if h.Agent == nil && !runsElsewhere {
		if err := install.Conflict(h.Bundle, "/"); err != nil {
			f.failWith(err.Error(), "run doctor as root")
			return
		}
	}
	h.checkWorkloads(f)
}

func (h Host) checkWorkloads(f *findings) {
	missing, installed := h.workloads()
	report, cure := f.fail, `run "etcdpivot install" on this host, which writes it again`
	switch {
	case installed:
	case h.record.Address.IsValid() && h.Bundle.Is(h.Bundle.Config().Paths.Assets):
		// A host that has lost all its files looks like one that never had any.
		report, cure = f.warn, "unless you start etcdpivot yourself, "+cure
	default:
		return
	}
	for _, file := range missing {
		report(file+" is missing, so nothing starts that part of etcdpivot", cure)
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
	const (
		risk     = "the kubelet may delete an image while no pod uses it"
		registry = "put the image in a registry"
	)
	version, pins, err := image.Containerd(ctx)
	if err != nil {
		f.warn(fmt.Sprintf("%s, and containerd cannot be asked whether ours is pinned: %v", risk, err),
			"with another runtime, pin it there (CRI-O has pinned_images), or "+registry)
		return f
	}
	if !pins {
		f.warn(fmt.Sprintf("%s, and containerd %s cannot pin one", risk, version), "upgrade containerd to "+image.PinningVersions+", or "+registry)
	}
	for _, name := range images {
		switch present, pinned, err := image.Find(ctx, name); {
		case err != nil:
			f.warn(fmt.Sprintf("containerd cannot be asked for %s: %v", name, err), "check that containerd runs")
		case !present:
			f.warn("containerd has no image "+name+", and no registry serves it", `import the archive of "etcdpivot image save", and run "`+image.PinCommand(name)+`"`)
		case !pinned:
			f.warn(name+" is not pinned, and "+risk, `run "`+image.PinCommand(name)+`"`)
		case pins:
			f.ok("%s is pinned", name)
		}
	}
	return f
}
