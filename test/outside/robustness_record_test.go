package outside

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/client"
	"go.etcd.io/etcd/tests/v3/robustness/identity"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/traffic"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// lastKey is written once, when the traffic has ended.
const lastKey = "/last"

func init() {
	// With etcd's 200 ms, a busy machine fails so many writes that the search for a linearization does not end.
	traffic.RequestTimeout = time.Second
}

// plainEndpoint returns a loopback address that leads to a TLS port in the sandbox, one connection for each.
// etcd's recording client takes neither a certificate nor a dialer.
func plainEndpoint(t *testing.T, s *sandbox.Sandbox, to netip.AddrPort) string {
	config, err := s.ClientTLS()
	must(t, err)
	config.ServerName, config.NextProtos = to.Addr().String(), []string{"h2"}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(near net.Conn) {
		defer near.Close()
		raw, err := s.Client().Dial(t.Context(), "tcp", to.String())
		if err != nil {
			return
		}
		far := tls.Client(raw, config)
		go func() {
			defer raw.Close()
			_, _ = io.Copy(far, near)
		}()
		_, _ = io.Copy(near, far)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go forward(near)
		}
	}()
	return listener.Addr().String()
}

// record runs etcd's Kubernetes traffic during disrupt, on the gateway and on each node. It returns what the clients
// saw, and the revision of a last write that a watch of all keys has reached on every endpoint.
func record(ctx context.Context, t *testing.T, s *sandbox.Sandbox, disrupt func()) (reports []report.ClientReport, lastRevision int64) {
	gateway := []string{plainEndpoint(t, s, s.Config().GatewayAddress())}
	var nodes []string
	for _, h := range s.Nodes() {
		nodes = append(nodes, plainEndpoint(t, s, netip.AddrPortFrom(h.Address(), s.Config().Ports.Client)))
	}
	ids := identity.NewIDProvider()
	clients := client.NewSet(ids, time.Now())
	defer clients.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var watchers errgroup.Group
	watchUntil := make(chan int64, 1)
	watchers.Go(func() error {
		return client.CollectClusterWatchEvents(ctx, client.CollectClusterWatchEventsParam{
			Lg: zap.NewNop(), Endpoints: append(nodes[:len(nodes):len(nodes)], gateway...), MaxRevisionChan: watchUntil, ClientSet: clients,
		})
	})

	var running sync.WaitGroup
	finish, limiter, objects := make(chan struct{}), rate.NewLimiter(200, 200), traffic.NewKubernetesStorage()
	requests := traffic.RunTrafficLoopParam{
		QPSLimiter: limiter, IDs: ids, NonUniqueRequestConcurrencyLimiter: traffic.NewConcurrencyLimiter(3), Storage: objects, Finish: finish,
	}
	watches := traffic.RunWatchLoopParam{Config: traffic.WatchDefault, QPSLimiter: limiter, Storage: objects, Finish: finish, Logger: zap.NewNop()}
	for _, endpoints := range [][]string{gateway, nodes} {
		must(t, traffic.SimulateKeyValueTraffic(ctx, &running, &traffic.KeyValue{MemberClientCount: 3}, endpoints, clients, traffic.Kubernetes, requests))
		must(t, traffic.SimulateWatchTraffic(ctx, &running, &traffic.Watch{MemberClientCount: 3}, endpoints, clients, traffic.Kubernetes, watches))
	}
	compactions := traffic.RunCompactLoopParam{Period: 2 * time.Second, Finish: finish}
	must(t, traffic.SimulateCompactionTraffic(ctx, &running, nil, gateway, clients, traffic.Kubernetes, compactions))

	disrupt()
	close(finish)
	running.Wait()

	last, err := clients.NewClient(gateway)
	must(t, err)
	resp, err := last.Put(ctx, lastKey, "written")
	must(t, err)
	watchUntil <- resp.Header.Revision
	must(t, watchers.Wait())
	return clients.Reports(), resp.Header.Revision
}
