package agent_test

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/gateway"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
)

// The agents and the gateway run in this process, where their goroutines can be seen. The members are real.
func TestAgentsAndGatewayLeaveNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	c := install(t)
	ctx, cfg, host := c.ctx, c.cfg, open(t, c.out.Host("cp-1"))
	front := gateway.Options{Bundle: host, Listen: netip.AddrPortFrom(cfg.Nodes[0].Address, cfg.Ports.Gateway)}
	defer background(t, func(ctx context.Context) error { return gateway.Run(ctx, front) })()

	own := host.APIServerClient()
	tls, err := transport.TLSInfo{CertFile: own.Cert, KeyFile: own.Key, TrustedCAFile: host.CAFile()}.ClientConfig()
	must(t, err)
	// Every member's certificate has 127.0.0.1, where a gateway normally listens.
	dial := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", front.Listen.String())
	})
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://127.0.0.1:2378"}, TLS: tls, DialOptions: []grpc.DialOption{dial}, Logger: zap.NewNop()})
	must(t, err)
	defer client.Close()
	events := client.Watch(ctx, "/key", clientv3.WithRev(1))

	// A new quota moves the leader, and drains and restarts every member.
	cfg.Storage.Quota = api.GiB
	amended, err := c.Change(ctx, change.Of(change.Configure{Cluster: *cfg}))
	must(t, err)
	if steps := strings.Join(amended.Steps, "; "); strings.Count(steps, "restart") != len(cfg.Nodes) {
		t.Fatalf("the steps are: %s", steps)
	}
	c.settle(func(s api.Status) bool {
		return s.ResourceVersion == amended.State.Config.ResourceVersion && s.Is(api.ConditionUpToDate)
	})
	_, err = client.Put(ctx, "/key", "value")
	must(t, err)
	if got := <-events; len(got.Events) != 1 {
		t.Fatalf("the watch through the gateway got %+v", got)
	}
}
