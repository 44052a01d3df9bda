// Package admintest runs workflows against fake agents. The agents answer the real calls over an in-memory network,
// and their leader judges changes with the real planner. They take no steps: a test says what happens, and when.
// The clock is that of testing/synctest, so a timeout of an hour costs no time.
package admintest

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Cluster is the installed cluster "prod", with the healthy nodes cp-1, cp-2 and cp-3, of which cp-1 leads.
type Cluster struct {
	*testing.T
	// Out holds the bundles.
	Out render.Out

	mu       sync.Mutex
	world    World
	agents   map[netip.Addr]*agent
	calls    []string
	messages []string
	// recertified has the new root's certificate for each issuer, by its key.
	recertified map[string][]byte
}

// Run runs a subtest with a new cluster.
func Run(t *testing.T, name string, test func(c *Cluster)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(start(t)) })
	})
}

// Node returns the node cp-N. Its address is never dialled.
func Node(n byte) api.Node {
	return api.Node{Name: fmt.Sprint("cp-", n), Address: netip.AddrFrom4([4]byte{127, 0, 1, n})}
}

func start(t *testing.T) *Cluster {
	c := &Cluster{T: t, Out: render.Out(t.TempDir()), agents: map[netip.Addr]*agent{}, recertified: map[string][]byte{}}
	cfg := api.Cluster{APIVersion: api.APIVersion, Kind: api.Kind, Name: "prod", Replicas: 3}
	cfg.Nodes, cfg.Bootstrap.Node = []api.Node{Node(1), Node(2), Node(3)}, "cp-1"
	cfg.Publish.Enabled, cfg.Backup.Store = new(false), t.TempDir()
	cfg.Storage.DataDir, cfg.Paths.Assets, cfg.Paths.Manifests = t.TempDir(), t.TempDir(), t.TempDir()
	cfg.Default()
	c.Must(c.Out.All(&cfg))

	founded := state.ClusterState{Cluster: state.Identity{Lineage: 0xa, ID: 0xa}, Term: term, Version: 7, Installed: true}
	founded.Level = state.CurrentLevel
	c.world = World{State: founded.WithConfig(cfg), Leader: "cp-1"}
	for i, n := range cfg.Nodes {
		c.world.Hosts = append(c.world.Hosts, &Host{Member: state.Member{ID: api.ID(i + 1), Name: n.Name, Address: n.Address}})
		c.Must(c.Out.Host(n.Name).StateFile().Write(c.world.State))
		c.agents[n.Address] = c.startAgent(n)
	}
	return c
}

// Do runs fn while no agent looks at the world.
func (c *Cluster) Do(fn func(w *World)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fn(&c.world)
}

// After is Do once that time has passed, while the test goes on.
func (c *Cluster) After(d time.Duration, fn func(w *World)) {
	// The order of two timers for the same instant is random, and a workflow polls at round times.
	timer := time.AfterFunc(d+time.Millisecond, func() { c.Do(fn) })
	c.Cleanup(func() { timer.Stop() })
}

// State returns the cluster state.
func (c *Cluster) State() (current state.ClusterState) {
	c.Do(func(w *World) { current = w.State })
	return current
}

// Timeout returns the context of a command that has that --timeout.
func (c *Cluster) Timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeoutCause(c.Context(), d, fmt.Errorf("timed out after %s", d))
	c.Cleanup(cancel)
	return ctx
}

// Target points a workflow at a bundle.
func (c *Cluster) Target(dir bundle.Dir) admin.Target {
	return admin.Target{Assets: string(dir), Report: reporter{c}, Dial: c.dial}
}

// Admin connects with the admin bundle.
func (c *Cluster) Admin() *admin.Cluster { return c.connect(c.Out.Admin()) }

// On connects with that host's bundle.
func (c *Cluster) On(host string) *admin.Cluster { return c.connect(c.Out.Host(host)) }

func (c *Cluster) connect(dir bundle.Dir) *admin.Cluster {
	c.Helper()
	connected, err := admin.Connect(c.Context(), c.Target(dir))
	c.Must(err)
	c.Cleanup(connected.Close)
	return connected
}

// Note adds to the calls that Did checks.
func (c *Cluster) Note(call string) {
	c.Do(func(*World) { c.calls = append(c.calls, call) })
}

// Forget leaves the calls so far out of the next check.
func (c *Cluster) Forget() {
	c.Do(func(*World) { c.calls = nil })
}

// Did requires that exactly these calls have changed something since the last check, in this order.
func (c *Cluster) Did(want ...string) {
	c.Helper()
	var got []string
	c.Do(func(*World) { got, c.calls = c.calls, nil })
	if !slices.Equal(got, want) {
		c.Fatalf("the calls were\n\t%s\nand not\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

// Said requires that the workflows' warnings and progress have all of these words.
func (c *Cluster) Said(words ...string) {
	c.Helper()
	var said string
	c.Do(func(*World) { said = strings.Join(c.messages, "\n") })
	c.requireWords(said, words)
}

// Must ends the test on an error.
func (c *Cluster) Must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// Fails requires an error of that kind, with all of these words.
func (c *Cluster) Fails(err error, kind fail.Kind, words ...string) {
	c.Helper()
	if !kind.Is(err) {
		c.Fatalf("want an error of the kind %s, got %s: %v", kind, fail.KindOf(err), err)
	}
	c.requireWords(err.Error(), words)
}

func (c *Cluster) requireWords(text string, words []string) {
	c.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			c.Fatalf("%q is missing from: %s", word, text)
		}
	}
}

// Takes requires that fn takes that long, or up to a poll or two more.
func (c *Cluster) Takes(want time.Duration, fn func()) {
	c.Helper()
	began := time.Now()
	fn()
	if took := time.Since(began); took < want || took > want+2*time.Second {
		c.Fatalf("it took %s, not %s", took, want)
	}
}

type reporter struct{ c *Cluster }

func (r reporter) Warn(message string) { r.Progress("Warning: " + message) }

func (r reporter) Progress(message string) {
	r.c.Do(func(*World) { r.c.messages = append(r.c.messages, message) })
}

func (reporter) Transfer(string) (update func(done, total int64), finish func()) {
	return func(int64, int64) {}, func() {}
}
