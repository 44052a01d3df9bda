package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var patience = flag.Duration("patience", 3*time.Minute, "when to give a sandbox up; no measure of speed, it only ends a test that hangs")

// withKubernetes admits one kube-apiserver for each core. Beyond that, members are starved into elections.
var withKubernetes = make(chan struct{}, runtime.NumCPU())

// cluster is a sandbox whose methods end the test when they fail.
type cluster struct {
	*sandbox.Sandbox
	t   *testing.T
	ctx context.Context
	// damaged means that the test has changed a member's data. In every other test, a difference is a false alarm.
	damaged bool
	// ownStores means that each host has a backup directory of its own.
	ownStores bool
}

func start(t *testing.T, opts sandbox.Options) *cluster {
	t.Helper()
	t.Parallel()
	return startAnother(t, opts)
}

func startAnother(t *testing.T, opts sandbox.Options) *cluster {
	t.Helper()
	if !opts.NoKube {
		withKubernetes <- struct{}{}
		t.Cleanup(func() { <-withKubernetes })
		// Under the race detector a loaded member can be silent for so long that the gateway takes it for frozen.
		if *raceBinary {
			opts.Configure = with(func(cfg *api.Cluster) { cfg.Etcd.Timing = api.TimingSlow }, opts.Configure)
		}
	}
	opts.Binary = binary
	c := &cluster{Sandbox: sandbox.StartT(t, opts), t: t}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(t.Context(), *patience)
	t.Cleanup(func() {
		cancel()
		logs, _ := filepath.Glob(c.Path("logs", "*.log"))
		for _, path := range logs {
			log := c.Log(strings.TrimSuffix(filepath.Base(path), ".log"))
			if _, report, raced := strings.Cut(log, "DATA RACE"); raced {
				t.Errorf("a data race in %s: %.6000s", path, report)
			}
			if _, report, differs := strings.Cut(log, "The members' data differs"); differs && !c.damaged {
				t.Errorf("a false alarm in %s: %.300s", path, report)
			}
		}
	})
	return c
}

// foundOnNode spares a test that is not about the hand-over etcd's five seconds of waiting.
func foundOnNode(cfg *api.Cluster) { cfg.Bootstrap = api.Bootstrap{Node: cfg.Nodes[0].Name} }

// installed returns a complete cluster without Kubernetes.
func installed(t *testing.T, configure ...func(*api.Cluster)) *cluster {
	t.Helper()
	c := start(t, sandbox.Options{NoKube: true, Configure: with(append(configure, foundOnNode)...)})
	c.healthy()
	return c
}

func with(changes ...func(*api.Cluster)) func(*api.Cluster) {
	return func(cfg *api.Cluster) {
		for _, change := range changes {
			if change != nil {
				change(cfg)
			}
		}
	}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) until(what string, done func(api.Status) bool) api.Status {
	c.t.Helper()
	status, err := c.WaitFor(c.ctx, done)
	if err != nil {
		c.t.Fatalf("waiting until %s: %v\n%+v", what, err, status)
	}
	return status
}

func (c *cluster) reach(stage api.Stage) api.Status {
	c.t.Helper()
	return c.until(string(stage), func(s api.Status) bool { return s.Stage.Reached(stage) })
}

// healthy waits for a cluster with nothing left to do, in an observation made after the call.
func (c *cluster) healthy() api.Status {
	c.t.Helper()
	// An agent may answer from a cache that is over a second old, unless it has had news.
	since := time.Now()
	return c.until("it is healthy", func(s api.Status) bool {
		return s.ObservedAt.After(since) && s.Unhealthy() == "" && s.WaitingFor == "" && s.Is(api.ConditionNodesServing)
	})
}

// says waits until the status holds all of these words.
func (c *cluster) says(words ...string) api.Status {
	c.t.Helper()
	return c.until(fmt.Sprintf("status says %q", words), func(s api.Status) bool { return containsAll(fmt.Sprint(s), words...) })
}

// containsAll also finds words that "status" has wrapped.
func containsAll(text string, words ...string) bool {
	unwrapped := strings.Join(strings.Fields(text), " ")
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) && !strings.Contains(unwrapped, word) })
}

// eventually polls until check passes, and otherwise fails with its last error.
func (c *cluster) eventually(check func() error) {
	c.t.Helper()
	for err := check(); err != nil; {
		select {
		case <-c.ctx.Done():
			c.t.Fatal(err)
		case <-time.After(50 * time.Millisecond):
		}
		if next := check(); next == nil || c.ctx.Err() == nil {
			err = next
		}
	}
}

func (c *cluster) appears(path string) {
	c.t.Helper()
	c.eventually(func() error {
		_, err := os.Stat(path)
		return err
	})
}

func (c *cluster) logSays(name string, words ...string) {
	c.t.Helper()
	c.eventually(func() error {
		if !containsAll(c.Log(name), words...) {
			return fmt.Errorf("the log of %s lacks %q", name, words)
		}
		return nil
	})
}

// run runs a command with the admin bundle, and returns its output.
func (c *cluster) run(args ...string) string {
	c.t.Helper()
	result := c.Etcdpivot(c.ctx, args...)
	c.must(result.Err())
	return result.Stdout
}

// on runs a command on a host, with that host's bundle.
func (c *cluster) on(host string, args ...string) sandbox.Result {
	h := c.Host(host)
	return h.Run(c.ctx, sandbox.Command{Args: c.fromDiskOf(h, append([]string{binary}, args...)), Env: h.Env()})
}

func (c *cluster) expect(result sandbox.Result, code int, words ...string) {
	c.t.Helper()
	if result.ExitCode != code || !containsAll(result.Stdout+result.Stderr, words...) {
		c.t.Fatalf("want exit code %d and %q, got %d:\n%s%s", code, words, result.ExitCode, result.Stdout, result.Stderr)
	}
}

func (c *cluster) exits(name string, want int) {
	c.t.Helper()
	p, err := c.Process(name)
	c.must(err)
	if code, err := p.Wait(c.ctx); err != nil || code != want {
		c.t.Fatalf("%s exited with %d, not %d: %v", name, code, want, err)
	}
}

func (c *cluster) stop(h *sandbox.Host) {
	c.t.Helper()
	if code, err := h.Stop(c.ctx); err != nil || code != 0 {
		c.t.Fatalf("%s exited with %d on SIGTERM: %v", h.Name, code, err)
	}
}

func (c *cluster) startWith(h *sandbox.Host, env ...string) {
	c.t.Helper()
	cmd := h.Command()
	cmd.Args, cmd.Env = c.fromDiskOf(h, cmd.Args), env
	_, err := h.Spawn(cmd)
	c.must(err)
}

func (c *cluster) leader() *sandbox.Host {
	c.t.Helper()
	leader, _ := c.until("there is a leader", func(s api.Status) bool { return s.Is(api.ConditionAvailable) }).Leader()
	return c.Host(leader.Name)
}

func (c *cluster) follower() *sandbox.Host {
	c.t.Helper()
	leader := c.leader()
	return c.Nodes()[slices.IndexFunc(c.Nodes(), func(h *sandbox.Host) bool { return h.Name != leader.Name })]
}

func member(s api.Status, name string) api.MemberStatus {
	for _, m := range s.Members {
		if m.Name == name {
			return m
		}
	}
	return api.MemberStatus{}
}

// get fetches a path from a host's plain HTTP port.
func (c *cluster) get(h *sandbox.Host, path string) (status int, body string, err error) {
	client := http.Client{Transport: &http.Transport{DialContext: h.Dial, DisableKeepAlives: true}}
	req, _ := http.NewRequestWithContext(c.ctx, http.MethodGet, "http://127.0.0.1:2381"+path, nil)
	resp, err := client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), err
}

func (c *cluster) answers(h *sandbox.Host, path string, want int, words ...string) {
	c.t.Helper()
	c.eventually(func() error {
		if status, body, err := c.get(h, path); status != want || !containsAll(body, words...) {
			return fmt.Errorf("%s of %s: want %d and %q, got %d: %s (%w)", path, h.Name, want, words, status, body, err)
		}
		return nil
	})
}

// metric sums the host's samples whose name and labels start with prefix.
func (c *cluster) metric(h *sandbox.Host, prefix string) (sum float64) {
	c.t.Helper()
	_, text, err := c.get(h, "/metrics")
	c.must(err)
	found := false
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			c.must(err)
			sum, found = sum+value, true
		}
	}
	if !found {
		c.t.Fatalf("%s has no metric %s", h.Name, prefix)
	}
	return sum
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
