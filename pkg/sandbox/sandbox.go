package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/netlab"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Sandbox is a running install. It is safe for concurrent use.
type Sandbox struct {
	dir     string
	lab     *netlab.Lab
	cluster *remote.Cluster

	mu    sync.Mutex
	state layout
}

// layout is what Attach needs.
type layout struct {
	Programs programs
	Network  netip.Prefix
	Config   *api.Cluster
	Hosts    []placement
	HoldAt   api.Stage
	ClientAs string
	// APIServerFlags are those of the Options.
	APIServerFlags []string
	// Gateway and API are the ports on this machine's loopback that lead to them.
	Gateway, API string
	// AdminToken and PublisherToken are kube-apiserver's two users.
	AdminToken, PublisherToken string
}

type placement struct {
	Name    string
	Address netip.Addr
}

func (s *Sandbox) stateFile() state.File[layout] {
	return state.File[layout](s.Path("sandbox.json"))
}

// Start makes the hosts and starts the install. It returns once Kubernetes is up and
// the last process has been started; use Wait for the stages.
func Start(ctx context.Context, opts Options) (*Sandbox, error) {
	programs, err := opts.programs()
	if err != nil {
		return nil, err
	}
	s := &Sandbox{state: layout{Programs: programs, Network: network(opts.IPv6), HoldAt: opts.HoldAt, ClientAs: opts.ClientAs}}
	s.state.APIServerFlags = opts.APIServerFlags
	if s.dir, err = claimDir(opts.Dir); err != nil {
		return nil, err
	}
	if err = s.build(ctx, opts); err == nil {
		err = s.advance(ctx, opts.HoldAt)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func claimDir(dir string) (string, error) {
	var err error
	if dir == "" {
		dir, err = os.MkdirTemp("", "etcdpivot-sandbox-")
	} else if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return "", fail.Invalid.Errorf("%s is not empty, and a sandbox removes its directory when it ends; choose a new one, or end the old sandbox with \"sandbox down\"", dir)
	} else if err = os.MkdirAll(dir, 0o700); err == nil {
		err = os.Chmod(dir, 0o700)
	}
	if err != nil {
		return "", err
	}
	return filepath.Abs(dir)
}

func (s *Sandbox) build(ctx context.Context, opts Options) (err error) {
	if s.state.Config, err = opts.config(s); err != nil {
		return err
	}
	cfg := s.state.Config
	if s.lab, err = netlab.Start(ctx, s.dir, s.state.Programs.Etcdpivot, opts.Detach); errors.Is(err, netlab.ErrNamespaces) {
		return &UnsupportedError{err, "run as root with CAP_SYS_ADMIN, or allow unprivileged user namespaces " +
			"(sysctl user.max_user_namespaces, kernel.unprivileged_userns_clone, kernel.apparmor_restrict_unprivileged_userns)"}
	}
	if err = errors.Join(err, s.out().All(cfg), s.writeClientBundle(), os.Mkdir(s.Path("logs"), 0o700)); err != nil {
		return err
	}
	places := []placement{{ClientHost, s.Address(clientNumber)}}
	if cfg.HasBootstrapHost() {
		places = append(places, placement{api.BootstrapName, s.Address(bootstrapNumber)})
	}
	for i, n := range cfg.Nodes {
		places = append(places, placement{n.Name, s.Address(firstNodeNumber + i)})
	}
	for _, p := range places {
		if h, _ := cfg.Host(p.Name); h.Address.IsValid() {
			p.Address = h.Address
		}
		if _, err := s.AddHost(p.Name, p.Address); err != nil {
			return err
		}
	}
	if s.state.Gateway, err = s.lab.Forward(ClientHost, s.state.Config.GatewayAddress()); err != nil {
		return err
	}
	if !opts.NoKube {
		if err := s.prepareKubernetes(); err != nil {
			return err
		}
	}
	return errors.Join(s.stateFile().Write(s.state), s.connect())
}

// writeClientBundle gives kube-apiserver and its gateway a client's certificate that outlives every host.
func (s *Sandbox) writeClientBundle() error {
	root, err := s.out().Admin().Root().Load()
	if err != nil {
		return err
	}
	dir := bundle.Dir(s.Path(ClientHost))
	_, err = dir.APIServerClient().Ensure(root, pki.Client("kube-apiserver", pki.LeafLifetime))
	return errors.Join(err, dir.WriteConfig(*s.state.Config), atomicfile.Write(dir.CAFile(), pki.EncodeCerts(root.Cert()), atomicfile.Public))
}

// Attach returns the detached sandbox that runs in dir, or what is left of one, which Close removes.
func Attach(dir string) (*Sandbox, error) {
	s, err := find(dir)
	if err != nil {
		return nil, err
	}
	return s, s.connect()
}

// Remove closes the detached sandbox in dir, whatever a test has done to its bundles.
func Remove(dir string) error {
	s, err := find(dir)
	if err != nil {
		return err
	}
	return s.Close()
}

func find(dir string) (*Sandbox, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{dir: dir, lab: &netlab.Lab{Dir: dir}}
	var found bool
	if s.state, found, err = s.stateFile().Read(); err != nil || !found {
		return nil, errors.Join(err, fail.Invalid.Errorf("%s holds no sandbox; start one with \"etcdpivot sandbox up --dir\"", dir))
	}
	return s, nil
}

func (s *Sandbox) connect() error {
	admin, err := bundle.Open(s.Admin())
	if err != nil {
		return err
	}
	var join []string
	for _, p := range s.state.Hosts {
		if h, listed := admin.Config().Host(p.Name); listed && !h.Address.IsValid() {
			join = append(join, p.Address.String())
		}
	}
	if s.cluster, err = remote.Unpinned(admin, join); err == nil {
		s.cluster.Client.Dial = s.Client().Dial
	}
	return err
}

// advance starts what has not been started, as far as the stage allows.
func (s *Sandbox) advance(ctx context.Context, until api.Stage) error {
	if until == api.StageStartBootstrap {
		return nil
	}
	founder := s.Host(s.Config().Founder())
	if err := errors.Join(founder.startOnce(), s.Client().startOnce()); err != nil {
		return err
	}
	if s.hasKubernetes() {
		if err := s.StartKubernetes(ctx); err != nil {
			return err
		}
		if until != api.StagePublishEndpoints {
			if err := s.WriteKubeconfig(s.Path("publisher", "kubeconfig")); err != nil {
				return err
			}
		}
	}
	if until == api.StagePublishEndpoints || until == api.StageScaleUp {
		return nil
	}
	var err error
	for _, n := range s.Config().Nodes {
		err = errors.Join(err, s.Host(n.Name).startOnce())
	}
	return err
}

// Resume lets an install that was held go on. It does not restart what was killed.
func (s *Sandbox) Resume(ctx context.Context) error {
	if err := s.advance(ctx, api.StageComplete); err != nil || s.state.HoldAt != api.StageHandOver {
		return err
	}
	return s.Etcdpivot(ctx, "release").Err()
}

// Close ends every process and removes the directory.
func (s *Sandbox) Close() error {
	if s.cluster != nil {
		s.cluster.Client.Close()
	}
	if s.lab != nil {
		s.lab.Close()
	}
	return os.RemoveAll(s.dir)
}

// Path names a file in the sandbox's directory.
func (s *Sandbox) Path(elem ...string) string { return bundle.Dir(s.dir).Path(elem...) }

func (s *Sandbox) out() render.Out { return render.Out(s.Path("bundles")) }

// Admin is the administrator's bundle.
func (s *Sandbox) Admin() string { return string(s.out().Admin()) }

// Config is the config as it was rendered. The caller may change its copy.
func (s *Sandbox) Config() *api.Cluster {
	cfg := *s.state.Config
	cfg.Nodes = slices.Clone(cfg.Nodes)
	return &cfg
}

// Network is the hosts' network.
func (s *Sandbox) Network() netip.Prefix { return s.state.Network }

// Address returns the address of that number in the network. Those from 16 to 250 are free.
func (s *Sandbox) Address(number int) netip.Addr { return numbered(s.state.Network, number) }

// AddHost makes a further host, on which nothing runs yet.
func (s *Sandbox) AddHost(name string, addr netip.Addr) (*Host, error) {
	if filepath.Base(name) != name || !filepath.IsLocal(name) {
		return nil, fmt.Errorf("%q cannot name a host", name)
	}
	h := s.Host(name)
	return h, h.SetAddresses(netip.PrefixFrom(addr, s.state.Network.Bits()))
}

// Host returns the host of that name. If there is none, its methods fail.
func (s *Sandbox) Host(name string) *Host { return &Host{Name: name, s: s} }

// Bootstrap is the temporary host.
func (s *Sandbox) Bootstrap() *Host { return s.Host(api.BootstrapName) }

// Client is the host of the gateway and of Kubernetes.
func (s *Sandbox) Client() *Host { return s.Host(ClientHost) }

// Nodes are the hosts of the rendered config's nodes.
func (s *Sandbox) Nodes() (hosts []*Host) {
	for _, n := range s.state.Config.Nodes {
		hosts = append(hosts, s.Host(n.Name))
	}
	return hosts
}
