package sandbox

import (
	"context"
	"crypto/tls"
	"net"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
)

// Status asks the agents, as "etcdpivot status" does.
func (s *Sandbox) Status(ctx context.Context) (api.Status, error) { return s.cluster.Status(ctx) }

// Wait returns once the stage has begun or passed. If ctx ends first, the error says what was being waited for.
func (s *Sandbox) Wait(ctx context.Context, stage api.Stage) (api.Status, error) {
	return s.WaitFor(ctx, func(status api.Status) bool { return status.Stage.Reached(stage) })
}

// WaitFor returns the first status that done accepts.
func (s *Sandbox) WaitFor(ctx context.Context, done func(api.Status) bool) (api.Status, error) {
	return s.cluster.Await(ctx, done, func(string) {})
}

// Etcdpivot runs a command on the client host with the admin bundle.
func (s *Sandbox) Etcdpivot(ctx context.Context, args ...string) Result {
	return s.Client().Run(ctx, Command{Args: append([]string{s.state.Programs.Etcdpivot}, args...), Env: []string{"ETCDPIVOT_ASSETS=" + s.Admin()}})
}

// ClientTLS is the TLS config of kube-apiserver towards etcd: a client's certificate, verified as any stock client would.
func (s *Sandbox) ClientTLS() (*tls.Config, error) {
	dir := bundle.Dir(s.Client().Assets())
	return transport.TLSInfo{CertFile: dir.APIServerClient().Cert, KeyFile: dir.APIServerClient().Key, TrustedCAFile: dir.CAFile()}.ClientConfig()
}

// Etcd returns a client of the given URLs as the client host sees them, or else of the gateway. Close it after use.
func (s *Sandbox) Etcd(endpoints ...string) (*clientv3.Client, error) {
	cfg, err := s.ClientTLS()
	if err != nil {
		return nil, err
	}
	if len(endpoints) == 0 {
		endpoints = []string{"https://" + s.state.Config.GatewayAddress().String()}
	}
	dial := func(ctx context.Context, addr string) (net.Conn, error) { return s.Client().Dial(ctx, "tcp", addr) }
	return clientv3.New(clientv3.Config{Endpoints: endpoints, TLS: cfg, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithContextDialer(dial)}})
}

// Env lists NAME=value settings with which stock etcdctl and kubectl reach the sandbox from outside it.
func (s *Sandbox) Env() []string {
	dir := bundle.Dir(s.Client().Assets())
	env := []string{
		"ETCDPIVOT_SANDBOX=" + s.dir, "ETCDCTL_ENDPOINTS=https://" + s.state.Gateway,
		"ETCDCTL_CACERT=" + dir.CAFile(), "ETCDCTL_CERT=" + dir.APIServerClient().Cert, "ETCDCTL_KEY=" + dir.APIServerClient().Key,
	}
	if s.hasKubernetes() {
		env = append(env, "KUBECONFIG="+s.Path("kube", "outside.kubeconfig"))
	}
	return env
}

// Env is Sandbox.Env for a program on this host. It names the host's own bundle, or on the client host the administrator's.
func (h *Host) Env() []string {
	assets, endpoint := h.Assets(), api.URL(h.Address(), h.s.state.Config.Ports.Client)
	if h.Name == ClientHost {
		assets, endpoint = h.s.Admin(), "https://"+h.s.state.Config.GatewayAddress().String()
	}
	return append(h.s.Env(), "ETCDPIVOT_ASSETS="+assets, "ETCDCTL_ENDPOINTS="+endpoint, "KUBECONFIG="+h.s.Path("kube", "admin.kubeconfig"))
}
