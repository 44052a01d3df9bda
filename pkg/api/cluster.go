// Package api defines the Cluster config and the Status that etcdpivot reports, with the config's defaults, validation
// and reader. Every component uses it, and so can programs that drive etcdpivot.
package api

import (
	"cmp"
	"net/netip"
	"slices"
)

// The values of a config's apiVersion and kind.
const (
	APIVersion = "etcdpivot.io/v1alpha1"
	Kind       = "Cluster"
)

// BootstrapName names the temporary host, its bundle and its member.
const BootstrapName = "etcd-bootstrap"

// Cluster is the desired state of one etcd cluster. docs/reference/config.md describes each field.
type Cluster struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// ResourceVersion, as printed by "config get", makes "apply" fail if the config has changed since.
	ResourceVersion uint64 `json:"resourceVersion,omitempty"`

	Bootstrap Bootstrap `json:"bootstrap,omitzero"`
	Nodes     []Node    `json:"nodes"`
	// Replicas, if set, is how many nodes there should be. Machines that join by token fill the places that Nodes leaves.
	Replicas int `json:"replicas,omitempty"`

	MachineNetworks  []Network `json:"machineNetworks,omitempty"`
	ExcludeAddresses []Network `json:"excludeAddresses,omitempty"`
	Join             []string  `json:"join,omitempty"`

	Runtime      Runtime `json:"runtime,omitempty"`
	Image        string  `json:"image,omitempty"`
	GatewayImage string  `json:"gatewayImage,omitempty"`
	// RolloutTimeout is how long a new pod may take to start, and then to serve.
	RolloutTimeout Duration   `json:"rolloutTimeout,omitempty"`
	Pods           Pods       `json:"pods,omitzero"`
	Paths          Paths      `json:"paths,omitzero"`
	Ports          Ports      `json:"ports,omitzero"`
	ClientPort     ClientPort `json:"clientPort,omitzero"`
	Metrics        Metrics    `json:"metrics,omitzero"`
	Publish        Publish    `json:"publish,omitzero"`
	Storage        Storage    `json:"storage,omitzero"`

	Etcd         Etcd         `json:"etcd,omitzero"`
	Maintenance  Maintenance  `json:"maintenance,omitzero"`
	Backup       Backup       `json:"backup,omitzero"`
	Certificates Certificates `json:"certificates,omitzero"`
	TLS          TLS          `json:"tls,omitzero"`
	Log          Log          `json:"log,omitzero"`
}

// Bootstrap says where the cluster is founded.
type Bootstrap struct {
	Address netip.Addr `json:"address,omitzero"`
	Node    string     `json:"node,omitempty"`
	Removal Removal    `json:"removal,omitempty"`
}

// Removal says when the bootstrap member may be removed.
type Removal string

// The values of Removal.
const (
	RemovalAutomatic Removal = "Automatic"
	RemovalManual    Removal = "Manual"
)

// Node is a control-plane host.
type Node struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address,omitzero"`
	Storage Volume     `json:"storage,omitzero"`
}

// Runtime is what keeps the node and gateway processes running.
type Runtime string

// The values of Runtime.
const (
	RuntimeStaticPod Runtime = "StaticPod"
	RuntimeSystemd   Runtime = "Systemd"
)

// Paths are the places on a host that "install" writes to.
type Paths struct {
	Assets    string `json:"assets,omitempty"`
	Manifests string `json:"manifests,omitempty"`
	Units     string `json:"units,omitempty"`
	Binary    string `json:"binary,omitempty"`
}

// Ports are the same on every host.
type Ports struct {
	Client  uint16 `json:"client,omitempty"`
	Peer    uint16 `json:"peer,omitempty"`
	Metrics uint16 `json:"metrics,omitempty"`
	Agent   uint16 `json:"agent,omitempty"`
	Gateway uint16 `json:"gateway,omitempty"`
}

// Metrics configures the plain HTTP port.
type Metrics struct {
	// Expose serves it on the host's address as well as on loopback.
	Expose bool `json:"expose,omitempty"`
}

// Publish configures the objects kept in the Kubernetes API.
type Publish struct {
	Enabled    *bool  `json:"enabled,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name,omitempty"`
	Kubeconfig string `json:"kubeconfig,omitempty"`
}

// On reports whether publishing is enabled, which it is unless turned off.
func (p Publish) On() bool { return p.Enabled == nil || *p.Enabled }

// Storage is the cluster-wide volume and etcd's quota.
type Storage struct {
	Volume `json:",inline"`
	Quota  Size `json:"quota,omitempty"`
}

// Volume says where a member keeps its data.
type Volume struct {
	Type    VolumeType `json:"type,omitempty"`
	DataDir string     `json:"dataDir,omitempty"`
	WALDir  string     `json:"walDir,omitempty"`
}

// VolumeType is the kind of pod volume behind the data directory.
type VolumeType string

// The values of VolumeType.
const (
	VolumeHostPath VolumeType = "HostPath"
	VolumeEmptyDir VolumeType = "EmptyDir"
	VolumeMemory   VolumeType = "Memory"
)

// Node returns the node of that name.
func (c *Cluster) Node(name string) (Node, bool) {
	i := slices.IndexFunc(c.Nodes, func(n Node) bool { return n.Name == name })
	if i < 0 {
		return Node{}, false
	}
	return c.Nodes[i], true
}

// NodeCount is how many nodes the cluster should have.
func (c *Cluster) NodeCount() int { return cmp.Or(c.Replicas, len(c.Nodes)) }

// HasBootstrapHost reports whether the config has a temporary host.
func (c *Cluster) HasBootstrapHost() bool {
	return c.Bootstrap.Node == "" && (c.Bootstrap.Address.IsValid() || len(c.MachineNetworks) > 0)
}

// Founder names the host that creates the cluster.
func (c *Cluster) Founder() string {
	if c.Bootstrap.Node != "" {
		return c.Bootstrap.Node
	}
	return BootstrapName
}

// Hosts lists the bootstrap host, if there is one, and then the nodes.
func (c *Cluster) Hosts() []Node {
	if !c.HasBootstrapHost() {
		return slices.Clone(c.Nodes)
	}
	return append([]Node{{Name: BootstrapName, Address: c.Bootstrap.Address}}, c.Nodes...)
}

// Host returns the node or the bootstrap host of that name.
func (c *Cluster) Host(name string) (Node, bool) {
	if name == BootstrapName && c.HasBootstrapHost() {
		return c.Hosts()[0], true
	}
	return c.Node(name)
}

// VolumeOf returns the cluster's volume settings with that host's overrides applied.
func (c *Cluster) VolumeOf(host string) Volume {
	node, _ := c.Node(host)
	v := node.Storage
	setDefault(&v.Type, c.Storage.Type)
	setDefault(&v.DataDir, c.Storage.DataDir)
	setDefault(&v.WALDir, c.Storage.WALDir)
	return v
}

// HealthAddress is where a host serves /livez, /readyz and /metrics to itself.
// Hosts that share a machine, each on a loopback address of its own, use that one.
func (c *Cluster) HealthAddress(host string) netip.Addr {
	if h, _ := c.Host(host); h.Address.IsLoopback() {
		return h.Address
	}
	return loopback
}

// GatewayAddress is where each host's kube-apiserver finds etcd.
func (c *Cluster) GatewayAddress() netip.AddrPort {
	return netip.AddrPortFrom(loopback, c.Ports.Gateway)
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
