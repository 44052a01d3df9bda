package api

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// DefaultAssets is where a host keeps its bundle unless told otherwise.
const DefaultAssets = "/etc/etcdpivot"

// DefaultImage is the name that "image save" gives this binary's image.
func DefaultImage() string { return "localhost/etcdpivot:" + version.Version }

// Default fills in every field that was left out.
func (c *Cluster) Default() {
	setDefault(&c.Bootstrap.Removal, RemovalAutomatic)
	setDefault(&c.Runtime, RuntimeStaticPod)
	setDefault(&c.Image, DefaultImage())
	setDefault(&c.GatewayImage, c.Image)

	setDefault(&c.RolloutTimeout, Duration(5*time.Minute))
	setDefault(&c.Paths.Assets, DefaultAssets)
	setDefault(&c.Paths.Manifests, "/etc/kubernetes/manifests")
	setDefault(&c.Paths.Units, "/etc/systemd/system")
	setDefault(&c.Paths.Binary, "/usr/local/bin/etcdpivot")

	setDefault(&c.Ports.Client, 2379)
	setDefault(&c.Ports.Peer, 2380)
	setDefault(&c.Ports.Metrics, 2381)
	setDefault(&c.Ports.Agent, 2382)
	setDefault(&c.Ports.Gateway, 2378)

	setDefault(&c.Publish.Enabled, new(true))
	setDefault(&c.Publish.Namespace, "kube-system")
	setDefault(&c.Publish.Name, "host-etcd")

	setDefault(&c.Storage.Type, VolumeHostPath)
	setDefault(&c.Storage.DataDir, "/var/lib/etcdpivot")
	setDefault(&c.Storage.Quota, 8*GiB)
	c.defaultUpkeep()
	c.defaultBackup()
}

func setDefault[T comparable](field *T, value T) {
	var zero T
	if *field == zero {
		*field = value
	}
}
