// Package sandbox runs a whole etcdpivot install on one Linux machine, for end-to-end tests.
//
// Each host is a network namespace on a private bridge, so sandboxes never collide and none reaches
// the machine's network. One more host, "client", runs a gateway, kube-apiserver and
// kube-controller-manager, and is where connections and commands come from.
package sandbox

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// ClientHost names the host that holds no member.
const ClientHost = "client"

// Options describe a sandbox. The zero value is three nodes and a bootstrap host, under Kubernetes.
type Options struct {
	// Dir holds bundles, data and logs. It must be empty or missing, and Close removes it. The default is a temporary one.
	Dir string
	// Binary is etcdpivot. The default is $ETCDPIVOT_BIN, then the one on PATH.
	Binary string
	// KubeBinDir holds kube-apiserver and kube-controller-manager. The default is $KUBE_BIN_DIR, then PATH.
	KubeBinDir string
	// APIServerFlags are added to kube-apiserver's own.
	APIServerFlags []string
	// NoKube runs no Kubernetes, and so publishes nothing.
	NoKube bool
	// Nodes is 1, 3 or 5.
	Nodes int
	IPv6  bool
	// Configure may change the config before it is rendered. A host whose address it clears still has one.
	Configure func(*api.Cluster)
	// HoldAt keeps the install from going past a stage until Resume. StartBootstrap starts no process at all;
	// PublishEndpoints withholds the kubeconfig and the nodes; ScaleUp the nodes; HandOver the release.
	HoldAt api.Stage
	// ClientAs names a node whose own bundle the gateway and kube-apiserver use, as they would on that node.
	// By default they have a certificate from the root, which outlives every host.
	ClientAs string
	// Detach lets the sandbox outlive this process, until Attach and Close.
	Detach bool
}

// UnsupportedError means that this machine cannot run the sandbox. A test may skip on it.
type UnsupportedError struct {
	Cause error
	Cure  string
}

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("the sandbox cannot run: %v; %s", e.Cause, e.Cure)
}

func (e *UnsupportedError) Unwrap() error { return e.Cause }

// programs are the absolute paths of what a sandbox runs.
type programs struct {
	Etcdpivot, APIServer, ControllerManager string
}

func (o Options) programs() (p programs, err error) {
	if p.Etcdpivot, err = findProgram(cmp.Or(o.Binary, os.Getenv("ETCDPIVOT_BIN"), "etcdpivot")); err != nil {
		return p, &UnsupportedError{err, "install etcdpivot, or name it in $ETCDPIVOT_BIN"}
	}
	if o.NoKube {
		return p, nil
	}
	dir := cmp.Or(o.KubeBinDir, os.Getenv("KUBE_BIN_DIR"))
	if dir != "" {
		dir += "/"
	}
	if p.APIServer, err = findProgram(dir + "kube-apiserver"); err == nil {
		p.ControllerManager, err = findProgram(dir + "kube-controller-manager")
	}
	if err != nil {
		return p, &UnsupportedError{err, `name the directory of the Kubernetes programs with --kube-bin-dir or $KUBE_BIN_DIR ("make kube" fetches them), or do without by --no-kube`}
	}
	return p, nil
}

func findProgram(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// The last byte of each host's address. Nodes count up from the first.
const clientNumber, bootstrapNumber, firstNodeNumber = 2, 5, 11

func network(ipv6 bool) netip.Prefix {
	if ipv6 {
		return netip.MustParsePrefix("fd77::/64")
	}
	return netip.MustParsePrefix("10.77.0.0/24")
}

func numbered(network netip.Prefix, number int) netip.Addr {
	addr := network.Addr()
	for range number {
		addr = addr.Next()
	}
	return addr
}

func (o Options) config(s *Sandbox) (*api.Cluster, error) {
	cfg := &api.Cluster{APIVersion: api.APIVersion, Kind: api.Kind, Name: "sandbox"}
	cfg.Bootstrap.Address = s.Address(bootstrapNumber)
	for i := range min(cmp.Or(o.Nodes, 3), 100) {
		cfg.Nodes = append(cfg.Nodes, api.Node{Name: fmt.Sprintf("cp-%d", i+1), Address: s.Address(firstNodeNumber + i)})
	}
	cfg.Publish.Enabled, cfg.Publish.Kubeconfig = new(!o.NoKube), s.Path("publisher", "kubeconfig")
	// Each host gets its own data directory by flag. These keep a command without the flag out of the real machine's paths.
	cfg.Storage.DataDir, cfg.Paths.Manifests = s.Path("data", "default"), s.Path("manifests")
	cfg.Backup.Store = s.Path("backups")
	switch o.HoldAt {
	case api.StageHandOver:
		cfg.Bootstrap.Removal = api.RemovalManual
	case "", api.StageStartBootstrap, api.StagePublishEndpoints, api.StageScaleUp, api.StageComplete:
	default:
		return nil, api.Problems{{Field: "hold", Message: fmt.Sprintf("%q cannot be held; choose StartBootstrap, PublishEndpoints, ScaleUp or HandOver", o.HoldAt)}}
	}
	if o.Configure != nil {
		o.Configure(cfg)
	}
	cfg.Default()
	if _, found := cfg.Node(o.ClientAs); o.ClientAs != "" && !found {
		return nil, api.Problems{{Field: "ClientAs", Message: fmt.Sprintf("%q is not a node; name one, such as cp-1", o.ClientAs)}}
	}
	if problems := cfg.Validate(); len(problems) > 0 {
		return nil, problems
	}
	return cfg, nil
}
