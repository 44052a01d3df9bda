package cluster

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
)

// Rendered describes the bundles in a directory.
type Rendered struct {
	Changed bool         `json:"changed"`
	Admin   bundle.Dir   `json:"admin"`
	Hosts   []bundle.Dir `json:"hosts"`
	Config  *api.Cluster `json:"-"`
	// Founder is the host that founds the cluster. It is empty if the directory's cluster has been founded already.
	Founder string `json:"founder,omitempty"`
}

// Render writes the bundles of a config into out.
func Render(file *ConfigFile, out render.Out, report admin.Reporter) (Rendered, error) {
	changed, running := out.Track(), runningConfig(out)
	cfg, err := file.over(running)
	if err != nil {
		return Rendered{}, err
	}
	rendered := Rendered{Admin: out.Admin(), Hosts: []bundle.Dir{}, Config: cfg}
	switch {
	case running == nil:
		ensureFounder(cfg, report)
		warnOfHiddenFounder(cfg, report)
		rendered.Founder = cfg.Founder()
	case cfg.ResourceVersion != 0:
		// A new founder among these keys could found a second cluster beside the one that runs.
		report.Warn("these bundles belong to a cluster that has been founded; to rebuild it from a snapshot, give --out a new directory")
	}
	if err := out.All(cfg); err != nil {
		return Rendered{}, err
	}
	admin.WarnOfExpiry(report, out.Admin().AdminCertificates())
	if out.Overridden(*cfg) {
		report.Warn(`this directory's cluster runs with another config, which only apply changes; "etcdpivot config get" prints it`)
	}
	for _, host := range cfg.Hosts() {
		rendered.Hosts = append(rendered.Hosts, out.Host(host.Name))
	}
	rendered.Changed = changed()
	return rendered, nil
}

// ensureFounder has a node found the cluster if the config names no founder, as after an adoption or once the founder was replaced.
func ensureFounder(cfg *api.Cluster, report admin.Reporter) {
	if _, named := cfg.Host(cfg.Founder()); named {
		return
	}
	rank := func(n api.Node) int {
		switch {
		case cfg.VolumeOf(n.Name).Type != api.VolumeHostPath:
			// Its pod would not find the snapshot that restore stages.
			return 2
		case !n.Address.IsValid():
			return 1
		}
		return 0
	}
	founder := slices.MinFunc(cfg.Nodes, func(a, b api.Node) int { return cmp.Compare(rank(a), rank(b)) })
	cfg.Bootstrap = api.Bootstrap{Node: founder.Name, Removal: api.RemovalAutomatic}
	report.Warn(fmt.Sprintf("none of the config's hosts is its founder, so %s founds the cluster; to choose another node, set bootstrap.node", founder.Name))
}

// warnOfHiddenFounder is for a running cluster's config. Its nodes may have found each other through a token, or through a host that is gone.
func warnOfHiddenFounder(cfg *api.Cluster, report admin.Reporter) {
	founder, _ := cfg.Host(cfg.Founder())
	mustCall := func(n api.Node) bool { return n.Name != founder.Name && !n.Address.IsValid() }
	if cfg.ResourceVersion != 0 && !founder.Address.IsValid() && slices.ContainsFunc(cfg.Nodes, mustCall) {
		report.Warn(fmt.Sprintf("%s has no address in the config, so the other nodes find it only through join or --join; check that one of those leads to it", founder.Name))
	}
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

// ConfigFile is a valid config together with its text, which shows what the author left out.
type ConfigFile struct {
	config *api.Cluster
	text   []byte
}

// ReadConfig validates a config and reports its warnings. Messages call the source by name.
func ReadConfig(source io.Reader, name string, purpose api.Purpose, report admin.Reporter) (*ConfigFile, error) {
	var text bytes.Buffer
	cfg, err := api.Read(io.TeeReader(source, &text), name, purpose)
	if err != nil {
		return nil, err
	}
	for _, warning := range cfg.Warnings() {
		report.Warn(warning)
	}
	return &ConfigFile{cfg, text.Bytes()}, nil
}

// over returns the config with the images of the running one where the file leaves them out.
func (f *ConfigFile) over(running *api.Cluster) (*api.Cluster, error) {
	return api.ReadOver(bytes.NewReader(f.text), "", api.ForRunning, running)
}
