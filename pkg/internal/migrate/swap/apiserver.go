package swap

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The flags that point kube-apiserver at etcd. The last three name files.
var etcdFlagNames = [...]string{"etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile"}

func etcdFlags(values ...string) (flags state.Flags) {
	for i, value := range values {
		if value != "" {
			flags = append(flags, state.Flag{Name: etcdFlagNames[i], Value: value})
		}
	}
	return flags
}

// GatewayFlags point a kube-apiserver at its host's gateway.
func GatewayFlags(cfg *api.Cluster) state.Flags {
	installed := bundle.Dir(cfg.Paths.Assets)
	return etcdFlags("https://"+cfg.GatewayAddress().String(), installed.CAFile(), installed.APIServerClient().Cert, installed.APIServerClient().Key)
}

// stockFlags point it at stock etcd, as it was before the adoption if there was one.
func (s *swap) stockFlags() state.Flags {
	if before := s.host.StockAPIServer; before.Exists() {
		// The command has the paths as the program sees them.
		f := service.ReadFlags(before.Args, nil, os.ReadFile)
		return etcdFlags(f.Get(etcdFlagNames[0]), f.Get(etcdFlagNames[1]), f.Get(etcdFlagNames[2]), f.Get(etcdFlagNames[3]))
	}
	server, client := api.URL(s.member.Address, s.config().Ports.Client), render.StockPair(render.StockPKI(s.config()), render.StockAPIServer)
	if s.config().Runtime == api.RuntimeStaticPod {
		// This is where "kubeadm certs renew" looks.
		client = render.StockPair(filepath.Dir(render.StockPKI(s.config())), render.StockAPIServer)
	}
	return etcdFlags(server, render.StockPair(render.StockPKI(s.config()), render.StockCA).Cert, client.Cert, client.Key)
}

func (s *swap) flagsFor(runner state.Runner) state.Flags {
	switch {
	case runner == state.RunnerStock:
		return s.stockFlags()
	case s.host.APIServer.Unprivileged:
		// It cannot read the bundle's key. Its own certificate comes from the same CA.
		return GatewayFlags(s.config())[:1]
	}
	return GatewayFlags(s.config())
}

// findAPIServer returns the zero Program unless the host has one kube-apiserver that it can restart, and that uses this cluster.
func (s *swap) findAPIServer(ctx context.Context) state.Program {
	cfg := s.config()
	ours := func(server string) bool {
		u, err := url.Parse(server)
		if err != nil {
			return false
		}
		addr, _ := netip.ParseAddr(u.Hostname())
		at, _ := netip.ParseAddrPort(net.JoinHostPort("0.0.0.0", u.Port()))
		known := addr.IsLoopback() || u.Hostname() == "localhost" || slices.Contains(bundle.ServerNames(cfg), u.Hostname()) ||
			slices.ContainsFunc(cfg.Nodes, func(n api.Node) bool { return n.Address == addr || strings.EqualFold(n.Name, u.Hostname()) })
		return known && (at.Port() == cfg.Ports.Client || at.Port() == cfg.Ports.Gateway)
	}
	found := service.APIServer.Find(ctx, cfg.Paths.Manifests)
	if len(found) != 1 || !found[0].Exists() || !slices.ContainsFunc(found[0].Flags.List(etcdFlagNames[0]), ours) {
		return state.Program{}
	}
	return found[0]
}

func (s *swap) StopAPIServer(ctx context.Context) error {
	if !s.host.APIServer.Exists() {
		return nil
	}
	ctx, cancel := s.limit(ctx)
	defer cancel()
	s.say("Stopping kube-apiserver.")
	return service.Of(s.host.APIServer, service.APIServer).Stop(ctx)
}

// StartAPIServer returns once kube-apiserver is ready, with the flags for that runner.
func (s *swap) StartAPIServer(ctx context.Context, runner state.Runner) error {
	program, flags := s.host.APIServer, s.flagsFor(runner)
	if !program.Exists() {
		return nil
	}
	if service.APIServer.Runs() && !service.APIServer.Runs(flags...) {
		if err := s.StopAPIServer(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := s.limit(ctx)
	defer cancel()
	s.say("Starting kube-apiserver with --etcd-servers=%s.", flags.Get(etcdFlagNames[0]))
	if err := s.pointAPIServer(ctx, runner, flags); err != nil {
		return err
	}
	return runAPIServer(ctx, program)
}

func runAPIServer(ctx context.Context, program state.Program) error {
	if err := service.Of(program, service.APIServer).Start(ctx); err != nil {
		return err
	}
	ready := func() error { return apiServerReady(ctx, program.Flags) }
	if err := wake.Until(ctx, service.PollInterval, ready); err != nil {
		return fmt.Errorf("kube-apiserver is not ready: %w", err)
	}
	return nil
}

func (s *swap) pointAPIServer(ctx context.Context, runner state.Runner, flags state.Flags) error {
	program, before := s.host.APIServer, s.host.StockAPIServer
	if program.Unit != "" {
		unit, args := service.Unit(program.Unit), service.WithFlags(program.Args, flags)
		_, err := os.Stat(unit.CommandFile())
		switch overridden := err == nil; {
		case overridden && runner == state.RunnerStock && slices.Equal(service.ReadFlags(args, nil, os.ReadFile), service.ReadFlags(before.Args, nil, os.ReadFile)):
			args = nil
		case !overridden && (slices.Equal(args, program.Args) || service.APIServer.Runs(flags...)):
			return nil
		}
		return unit.SetCommand(ctx, args)
	}
	ourFiles := bundle.Dir(s.config().Paths.Assets).Path(bundle.PKIDir)
	return service.Pod{Manifest: program.Manifest}.Edit(func(pod *corev1.Pod) {
		if runner == state.RunnerStock {
			service.Unmount(pod, ourFiles)
		}
		for _, f := range flags {
			if f.Name != etcdFlagNames[0] {
				service.Mount(pod, f.Name, filepath.Dir(f.Value), true)
			}
			if runner == state.RunnerEtcdpivot {
				// The kubelet expands $(NAME).
				f.Value = strings.ReplaceAll(f.Value, "$", "$$")
			}
			service.SetFlags(pod, f)
		}
	})
}

// apiServerReady sends no credentials and reads only a status code, so it need not trust the server.
func apiServerReady(ctx context.Context, flags state.Flags) error {
	addr, err := netip.ParseAddr(flags.Get("bind-address"))
	if err != nil || addr.IsUnspecified() {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	target := "https://" + net.JoinHostPort(addr.String(), cmp.Or(flags.Get("secure-port"), "6443")) + "/readyz"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	// A server that turns anonymous callers away can show no more than that it listens.
	if code := reply.StatusCode; code != http.StatusOK && code != http.StatusUnauthorized {
		return fmt.Errorf("%s answers %s", target, reply.Status)
	}
	return nil
}
