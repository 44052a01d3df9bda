package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/agent"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/server"
)

// An agent runs its own binary as the member, which here is the test's.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != process.Command {
		m.Run()
	} else if err := server.Main(); err != nil {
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

// installed is three agents that run in this process, with real members.
type installed struct {
	*remote.Cluster
	t   *testing.T
	ctx context.Context
	cfg *api.Cluster
	out render.Out
}

func install(t *testing.T) installed {
	// The limit only ends a test that hangs.
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	cfg, out := onLoopback(t)
	for _, node := range cfg.Nodes {
		a, err := agent.New(agent.Options{Bundle: open(t, out.Host(node.Name)), Log: io.Discard})
		must(t, err)
		t.Cleanup(background(t, a.Run))
	}
	cluster, err := remote.New(open(t, out.Admin()), nil)
	must(t, err)
	t.Cleanup(cluster.Client.Close)
	c := installed{cluster, t, ctx, cfg, out}
	c.settle(func(s api.Status) bool { return s.LastBackup != nil })
	return c
}

func (c installed) settle(done func(api.Status) bool) {
	c.t.Helper()
	_, err := c.Await(c.ctx, func(s api.Status) bool { return s.Unhealthy() == "" && s.WaitingFor == "" && done(s) }, func(string) {})
	must(c.t, err)
}
