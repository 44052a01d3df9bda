package api

import (
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// minQuota leaves room for an empty Kubernetes cluster.
	minQuota = 16 * MiB
	// maxQuota follows from etcd mapping 1.1 times its quota, and from the 128 TiB of address space that a process has on amd64.
	maxQuota = 116 * 1024 * GiB
)

var imagePattern = regexp.MustCompile(`^[A-Za-z0-9\[][A-Za-z0-9._:/@\[\]-]*$`)

// Validate returns everything wrong with a defaulted config, or nothing.
func (c *Cluster) Validate() Problems {
	var ps Problems
	if c.APIVersion != APIVersion {
		ps.add("apiVersion", "%q is not a version that this etcdpivot reads; write %s, or upgrade etcdpivot", c.APIVersion, APIVersion)
	}
	oneOf(&ps, "kind", c.Kind, Kind)
	ps.checkName("name", c.Name)
	c.checkBootstrap(&ps)
	c.checkNodes(&ps)
	c.checkAddresses(&ps)
	c.checkDelivery(&ps)
	c.checkPorts(&ps)
	c.checkClientPort(&ps)
	c.checkPublish(&ps)
	c.checkStorage(&ps)
	c.checkUpkeep(&ps)
	c.checkBackup(&ps)
	c.checkTLS(&ps)
	c.checkPods(&ps)
	c.Etcd.check(&ps)
	c.Log.check(&ps)
	return ps
}

func (c *Cluster) checkBootstrap(ps *Problems) {
	b := c.Bootstrap
	oneOf(ps, "bootstrap.removal", b.Removal, RemovalAutomatic, RemovalManual)
	switch {
	case b.Node == "":
	case !isHostName(b.Node):
		ps.checkName("bootstrap.node", b.Node)
	case b.Address.IsValid():
		ps.add("bootstrap.node", "is set beside bootstrap.address; keep address for a temporary host, or node to found on a node")
	case b.Removal == RemovalManual:
		ps.add("bootstrap.removal", "is Manual, but with bootstrap.node there is no member to remove; leave it out")
	}
}

// checkFounder applies only before the install, because the founding host may be removed afterwards.
// A config with a resource version is a running cluster's, and render has one of its nodes found the new one.
func (c *Cluster) checkFounder(ps *Problems) {
	if _, ok := c.Host(c.Founder()); ok || c.ResourceVersion != 0 && len(c.Nodes) > 0 {
		return
	}
	switch node := c.Bootstrap.Node; {
	case node == "":
		ps.add("bootstrap.address", "is missing; give the temporary host's address, or set bootstrap.node if there is no spare machine")
	case isHostName(node):
		ps.add("bootstrap.node", "%q is not among the nodes; name one of them", node)
	}
}

func (c *Cluster) checkNodes(ps *Problems) {
	switch valid := slices.Contains([]int{1, 3, 5}, c.NodeCount()); {
	case !valid && c.Replicas != 0:
		ps.add("replicas", "is %d; write 1, 3 or 5 (an even number survives no more failures than one fewer)", c.Replicas)
	case !valid:
		ps.add("nodes", "has %d entries; list 1, 3 or 5 (an even number survives no more failures than one fewer)", len(c.Nodes))
	case len(c.Nodes) > c.NodeCount():
		ps.add("nodes", "has %d entries, but replicas is %d; list fewer, or raise replicas", len(c.Nodes), c.Replicas)
	}
	for i, n := range c.Nodes {
		field := fmt.Sprintf("nodes[%d].name", i)
		ps.checkName(field, n.Name)
		// Bundles are directories, and some file systems ignore case.
		same := func(other Node) bool { return strings.EqualFold(other.Name, n.Name) }
		if first := slices.IndexFunc(c.Nodes, same); first < i && n.Name != "" {
			ps.add(field, "%q is already the name of nodes[%d]; give each node its own name, in any case", n.Name, first)
		}
		if strings.EqualFold(n.Name, BootstrapName) {
			ps.add(field, "%q is reserved for the bootstrap host; choose another name", n.Name)
		}
		if !n.Address.IsValid() && len(c.MachineNetworks) == 0 {
			ps.add(fmt.Sprintf("nodes[%d].address", i), "is missing; give it, or set machineNetworks so that the node finds its own")
		}
	}
}

func (c *Cluster) checkAddresses(ps *Problems) {
	var seen []Node
	check := func(field string, host Node) {
		addr := host.Address
		if !addr.IsValid() {
			return
		}
		owner := slices.IndexFunc(seen, func(n Node) bool { return n.Address == addr })
		switch {
		case owner >= 0:
			ps.add(field, "%s is already %s's; give each host its own address", addr, seen[owner].Name)
		case addr.IsLoopback() && c.Publish.On():
			ps.add(field, "%s is a loopback address, which Endpoints refuse; use a routable one, or set publish.enabled: false", addr)
		case !addr.IsLoopback() && !addr.IsGlobalUnicast(), addr.Zone() != "":
			ps.add(field, "%s cannot be reached from other hosts; use a unicast address that is not link-local", addr)
		case len(seen) > 0 && seen[0].Address.Is4() != addr.Is4():
			ps.add(field, "%s is not of the same family as %s's %s; use IPv4 or IPv6 for all hosts", addr, seen[0].Name, seen[0].Address)
		}
		seen = append(seen, host)
	}
	check("bootstrap.address", Node{Name: BootstrapName, Address: c.Bootstrap.Address})
	for i, n := range c.Nodes {
		check(fmt.Sprintf("nodes[%d].address", i), n)
	}
	// A network that could not be read has been reported, and may be the one that is meant.
	sameFamily := func(n Network) bool { return !n.IsValid() || n.Addr().Is4() == c.IPv4() }
	if len(c.MachineNetworks) > 0 && !slices.ContainsFunc(c.MachineNetworks, sameFamily) {
		ps.add("machineNetworks", "has no network of the family that the given addresses use; add one")
	}
	for i, host := range c.Join {
		if err := CheckJoinHost(host); err != nil {
			ps.add(fmt.Sprintf("join[%d]", i), "%v", err)
		}
	}
}

// IPv4 reports the cluster's family: that of its addresses, or else of its first network.
func (c *Cluster) IPv4() bool {
	for _, h := range c.Hosts() {
		if h.Address.IsValid() {
			return h.Address.Is4()
		}
	}
	return len(c.MachineNetworks) == 0 || c.MachineNetworks[0].Addr().Is4()
}

// CheckJoinHost accepts an IP address or a DNS name, without a port.
func CheckJoinHost(host string) error {
	if _, err := netip.ParseAddr(host); err == nil || isHostName(strings.TrimSuffix(host, ".")) {
		return nil
	}
	return fmt.Errorf("%q is neither an IP address nor a DNS name; give one, without a scheme or port", host)
}

func (c *Cluster) checkDelivery(ps *Problems) {
	oneOf(ps, "runtime", c.Runtime, RuntimeStaticPod, RuntimeSystemd)
	ps.checkImage("image", c.Image)
	if c.GatewayImage != c.Image {
		ps.checkImage("gatewayImage", c.GatewayImage)
	}
	ps.checkPath("paths.assets", c.Paths.Assets)
	ps.checkPath("paths.manifests", c.Paths.Manifests)
	ps.checkPath("paths.units", c.Paths.Units)
	ps.checkPath("paths.binary", c.Paths.Binary)
	if strings.ContainsAny(c.Paths.Binary, `"'\`) {
		ps.add("paths.binary", "has a quote or backslash, which systemd refuses in a program's path; choose another")
	}
}

func (c *Cluster) checkPorts(ps *Problems) {
	names := []string{"client", "peer", "metrics", "agent", "gateway"}
	ports := []uint16{c.Ports.Client, c.Ports.Peer, c.Ports.Metrics, c.Ports.Agent, c.Ports.Gateway}
	for i, port := range ports {
		if first := slices.Index(ports, port); first < i {
			ps.add("ports."+names[i], "%d is already ports.%s; give each its own port", port, names[first])
		}
	}
}

func (c *Cluster) checkPublish(ps *Problems) {
	if len(validation.IsDNS1123Label(c.Publish.Namespace)) > 0 {
		ps.add("publish.namespace", "%q cannot name a namespace; use up to 63 lower-case letters, digits and dashes", c.Publish.Namespace)
	}
	if len(validation.IsDNS1035Label(c.Publish.Name)) > 0 {
		ps.add("publish.name", "%q cannot name a Service; use up to 63 lower-case letters, digits and dashes, starting with a letter", c.Publish.Name)
	}
	ps.checkPath("publish.kubeconfig", c.Publish.Kubeconfig)
	if path.Dir(c.Publish.Kubeconfig) == "/" {
		ps.add("publish.kubeconfig", "lies directly in /, and its directory is mounted into the pod; move it into a directory")
	}
}

func (c *Cluster) checkStorage(ps *Problems) {
	if c.Storage.Quota < minQuota {
		ps.add("storage.quota", "%s is too small for Kubernetes; use 16Mi or more, with its unit", c.Storage.Quota)
	}
	if c.Storage.Quota > maxQuota {
		ps.add("storage.quota", "%s is more than etcd can map into memory, so no member could start; write one such as 8Gi", c.Storage.Quota)
	}
	c.checkVolume(ps, "storage", c.Storage.Volume, c.Storage.Volume)
	for i, n := range c.Nodes {
		if n.Storage != (Volume{}) {
			c.checkVolume(ps, fmt.Sprintf("nodes[%d].storage", i), n.Storage, c.VolumeOf(n.Name))
		}
	}
}

func (c *Cluster) checkVolume(ps *Problems, field string, written, effective Volume) {
	ps.checkPath(field+".dataDir", written.DataDir)
	ps.checkPath(field+".walDir", written.WALDir)
	if written.Type != "" {
		oneOf(ps, field+".type", written.Type, VolumeHostPath, VolumeEmptyDir, VolumeMemory)
	}
	ephemeral := effective.Type == VolumeEmptyDir || effective.Type == VolumeMemory
	switch {
	case ephemeral && c.Runtime == RuntimeSystemd:
		ps.add(field+".type", "%s is a pod volume; under Systemd use HostPath, on a tmpfs if you want memory", effective.Type)
	case ephemeral && effective.WALDir != "":
		ps.add(field+".walDir", "would outlive the %s that holds the database; leave it out, or use HostPath", effective.Type)
	case effective.WALDir != "" && overlap(effective.WALDir, effective.DataDir):
		ps.add(field+".walDir", "overlaps the data directory; choose a separate one, or leave it out")
	}
	if overlap(effective.DataDir, c.Paths.Assets) {
		ps.add(field+".dataDir", "overlaps paths.assets; keep them apart, so that a lost disk does not take the host's record with it")
	}
	if written.WALDir != "" && overlap(written.WALDir, c.Paths.Assets) {
		ps.add(field+".walDir", "overlaps paths.assets; keep them apart, so that a lost disk does not take the host's record with it")
	}
}

func (ps *Problems) checkName(field, name string) {
	switch {
	case name == "":
		ps.add(field, "is missing; give a name")
	case !isHostName(name):
		ps.add(field, "%q is not a host name; use letters, digits, dashes and dots, with a letter or digit at each end", name)
	}
}

// CheckNodeName accepts a name that a node can have.
func CheckNodeName(name string) error {
	if !isHostName(name) || strings.EqualFold(name, BootstrapName) {
		return fmt.Errorf("%.300q cannot name a node; choose a host name other than %s, of letters, digits, dashes and dots", name, BootstrapName)
	}
	return nil
}

func isHostName(name string) bool {
	// ToLower maps a few non-ASCII letters, such as the Kelvin sign, to ASCII ones.
	ascii := !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
	return ascii && len(validation.IsDNS1123Subdomain(strings.ToLower(name))) == 0
}

func (ps *Problems) checkImage(field, image string) {
	if !imagePattern.MatchString(image) {
		ps.add(field, "%q is not an image name; write one such as %s", image, DefaultImage())
	}
}

func (ps *Problems) checkPath(field, p string) {
	switch {
	case p == "":
	case strings.ContainsFunc(p, unprintable):
		ps.add(field, "%+q has an invisible or garbled character; type the path again", p)
	case !path.IsAbs(p) || path.Clean(p) == "/" || slices.Contains(strings.Split(p, "/"), ".."):
		ps.add(field, `%q is not usable on a host; write an absolute path below /, without ".."`, p)
	}
}

// unprintable also catches what is left of a letter that was saved in the wrong encoding.
func unprintable(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }

func oneOf[T ~string](ps *Problems, field string, value T, allowed ...T) {
	if slices.Contains(allowed, value) {
		return
	}
	names := make([]string, len(allowed))
	for i, a := range allowed {
		names[i] = string(a)
	}
	ps.add(field, "%q is not known; write %s", value, strings.Join(names, " or "))
}

func overlap(a, b string) bool { return within(a, b) || within(b, a) }

func within(p, dir string) bool {
	return strings.HasPrefix(path.Clean(p)+"/", path.Clean(dir)+"/")
}
