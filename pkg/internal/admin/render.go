package admin

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
)

// Render writes the bundles of a config into out, and returns the config that they hold.
func Render(file *ConfigFile, out render.Out, report Reporter) (*api.Cluster, error) {
	cfg, err := file.over(runningConfig(out))
	if err != nil {
		return nil, err
	}
	if err := out.All(cfg); err != nil {
		return nil, err
	}
	warnOfExpiry(report, out.Admin().AdminCertificates())
	if out.Overridden(*cfg) {
		report.Warn(`this directory's cluster runs with another config, which only apply changes; "etcdpivot config get" prints it`)
	}
	return cfg, nil
}

// runningConfig returns the config of the cluster that was installed from this directory, if its admin bundle has seen one.
func runningConfig(out render.Out) *api.Cluster {
	b, err := bundle.Open(string(out.Admin()))
	if err != nil {
		return nil
	}
	if pin, _ := b.PinFile().ReadOrZero(); pin.Lineage == 0 && !b.State.Cluster.Known() {
		return nil
	}
	return b.Config()
}
