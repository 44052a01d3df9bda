package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/gateway"
	"github.com/etcdpivot/etcdpivot/pkg/internal/member"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/render"
)

// An agent runs its own binary as the member, which here is the test's.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != member.Command {
		m.Run()
	} else if err := member.Main(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onLoopback has addresses of this process's own, so that runs side by side do not meet.
func onLoopback(t *testing.T) (*api.Cluster, render.Out) {
	cfg := &api.Cluster{APIVersion: api.APIVersion, Kind: api.Kind, Name: "test", Bootstrap: api.Bootstrap{Node: "cp-1"}}
	cfg.Publish.Enabled, cfg.Backup.Store = new(false), t.TempDir()
	cfg.Ports = api.Ports{Gateway: 12378, Client: 12379, Peer: 12380, Metrics: 12381, Agent: 12382}
	for n, pid := byte(1), os.Getpid(); n <= 3; n++ {
		address := netip.AddrFrom4([4]byte{127, 128 | byte(pid>>8), byte(pid), n})
		cfg.Nodes = append(cfg.Nodes, api.Node{Name: fmt.Sprint("cp-", n), Address: address, Storage: api.Volume{DataDir: t.TempDir()}})
	}
	cfg.Default()
	out := render.Out(t.TempDir())
	must(t, out.All(cfg))
	return cfg, out
}

func open(t *testing.T, dir bundle.Dir) *bundle.Bundle {
	b, err := bundle.Open(string(dir))
	must(t, err)
	return b
}

// background runs fn until stop is called, which waits for it.
func background(t *testing.T, fn func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := fn(ctx); err != nil && !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// The agents and the gateway run in this process, where their goroutines can be seen. The members are real.
func TestAgentsAndGatewayLeaveNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	// The limit only ends a test that hangs.
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cfg, out := onLoopback(t)
	for _, node := range cfg.Nodes {
		a, err := agent.New(agent.Options{Bundle: open(t, out.Host(node.Name)), Log: io.Discard})
		must(t, err)
		defer background(t, a.Run)()
	}
	host := open(t, out.Host("cp-1"))
	front := gateway.Options{Bundle: host, Listen: netip.AddrPortFrom(cfg.Nodes[0].Address, cfg.Ports.Gateway)}
	defer background(t, func(ctx context.Context) error { return gateway.Run(ctx, front) })()

	cluster, err := remote.New(open(t, out.Admin()), nil)
	must(t, err)
	defer cluster.Client.Close()
	settle := func(done func(api.Status) bool) {
		t.Helper()
		_, err := cluster.Await(ctx, func(s api.Status) bool { return s.Unhealthy() == "" && s.WaitingFor == "" && done(s) }, func(string) {})
		must(t, err)
	}
	settle(func(s api.Status) bool { return s.LastBackup != nil })

	own := host.APIServerClient()
	tls, err := transport.TLSInfo{CertFile: own.Cert, KeyFile: own.Key, TrustedCAFile: host.CAFile(), ServerName: "127.0.0.1"}.ClientConfig()
	must(t, err)
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"https://" + front.Listen.String()}, TLS: tls, Logger: zap.NewNop()})
	must(t, err)
	defer client.Close()
	events := client.Watch(ctx, "/key", clientv3.WithRev(1))

	// A new quota moves the leader, and drains and restarts every member.
	cfg.Storage.Quota = api.GiB
	amended, err := cluster.Change(ctx, plan.Change{Config: cfg})
	must(t, err)
	if steps := strings.Join(amended.Steps, "; "); strings.Count(steps, "restart") != len(cfg.Nodes) {
		t.Fatalf("the steps are: %s", steps)
	}
	settle(func(s api.Status) bool {
		return s.ResourceVersion == amended.Desired.Config.ResourceVersion && s.Is(api.ConditionUpToDate)
	})
	_, err = client.Put(ctx, "/key", "value")
	must(t, err)
	if got := <-events; len(got.Events) != 1 {
		t.Fatalf("the watch through the gateway got %+v", got)
	}
}
