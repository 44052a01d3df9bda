//go:build heavy

package versions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/slots"
)

// cluster is a sandbox whose hosts may each run either release. Its methods end the test when they fail.
type cluster struct {
	*sandbox.Sandbox
	t   *testing.T
	ctx context.Context
	// env is added to that of each host that is started.
	env []string
}

// install returns three nodes of that release, on bundles that the previous release has rendered.
// The gateway is always the previous release's, and opens the bundle of cp-1.
func install(t *testing.T, r release, configure ...func(*api.Cluster)) *cluster {
	t.Helper()
	t.Parallel()
	slots.Take(t, slots.Sandbox)
	c := &cluster{t: t, Sandbox: sandbox.StartT(t, sandbox.Options{
		Binary: string(current), NoKube: true, HoldAt: api.StageStartBootstrap, ClientAs: "cp-1",
		Configure: func(cfg *api.Cluster) {
			// This spares a test etcd's five seconds of waiting before the hand-over.
			cfg.Bootstrap = api.Bootstrap{Node: "cp-1"}
			for _, change := range configure {
				change(cfg)
			}
		},
	})}
	var cancel context.CancelFunc
	c.ctx, cancel = context.WithTimeout(t.Context(), *patience)
	t.Cleanup(cancel)

	out := filepath.Dir(c.Admin())
	c.must(errors.Join(os.Rename(filepath.Join(c.Admin(), "cluster.yaml"), c.Path("cluster.yaml")), os.RemoveAll(out)))
	c.run(previous, "render", "--config", c.Path("cluster.yaml"), "--out", out)
	c.start(previous, c.Client())
	if c.Config().HasBootstrapHost() {
		c.start(r, c.Bootstrap())
	}
	c.start(r, c.Nodes()...)
	c.healthy()
	return c
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func command(r release, h *sandbox.Host) sandbox.Command {
	cmd := h.Command()
	cmd.Args[0] = string(r)
	// No test may ask for the role of the machine that it runs on.
	cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	return cmd
}

func (c *cluster) start(r release, hosts ...*sandbox.Host) {
	c.t.Helper()
	for _, h := range hosts {
		cmd := command(r, h)
		cmd.Env = append(cmd.Env, c.env...)
		_, err := h.Spawn(cmd)
		c.must(err)
	}
}

func (c *cluster) stop(h *sandbox.Host) {
	c.t.Helper()
	if code, err := h.Stop(c.ctx); err != nil || code != 0 {
		c.t.Fatalf("%s exited with %d on SIGTERM: %v", h.Name, code, err)
	}
}

// switchTo restarts the hosts on that release one by one, as an operator does under systemd.
func (c *cluster) switchTo(r release, hosts ...*sandbox.Host) {
	c.t.Helper()
	for _, h := range hosts {
		c.stop(h)
		c.start(r, h)
		c.until(h.Name+" serves", func(s api.Status) bool {
			return slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.Name == h.Name && m.Serving })
		})
	}
}

// until goes only by observations that are made after the call.
func (c *cluster) until(what string, done func(api.Status) bool) api.Status {
	c.t.Helper()
	since := time.Now()
	status, err := c.WaitFor(c.ctx, func(s api.Status) bool { return s.ObservedAt.After(since) && done(s) })
	if err != nil {
		c.t.Fatalf("waiting until %s: %v\n%+v", what, err, status)
	}
	return status
}

func (c *cluster) healthy() api.Status {
	c.t.Helper()
	return c.until("it is healthy", func(s api.Status) bool {
		return s.Unhealthy() == "" && s.WaitingFor == "" && s.Is(api.ConditionNodesServing)
	})
}

func (c *cluster) says(words string) {
	c.t.Helper()
	c.until("status says "+words, func(s api.Status) bool { return strings.Contains(fmt.Sprint(s), words) })
}

// try runs a command on a host with its own bundle, which on the client host is the administrator's.
func (c *cluster) try(r release, h *sandbox.Host, args ...string) sandbox.Result {
	return h.Run(c.ctx, sandbox.Command{Args: append([]string{string(r)}, args...), Env: append(h.Env(), "AWS_EC2_METADATA_DISABLED=true")})
}

func (c *cluster) run(r release, args ...string) string {
	c.t.Helper()
	result := c.try(r, c.Client(), args...)
	c.must(result.Err())
	return result.Stdout
}

func (c *cluster) expect(result sandbox.Result, code int, words string) {
	c.t.Helper()
	if result.ExitCode != code || !strings.Contains(result.Stdout+result.Stderr, words) {
		c.t.Fatalf("want exit code %d and %q, got %d:\n%s%s", code, words, result.ExitCode, result.Stdout, result.Stderr)
	}
}

// config returns the running config as that release shows it.
func (c *cluster) config(r release) (cfg api.Cluster) {
	c.t.Helper()
	c.must(json.Unmarshal([]byte(c.run(r, "config", "get", "-o", "json")), &cfg))
	return cfg
}

// apply edits the running config with that release's "config get" and "apply".
func (c *cluster) apply(r release, edit func(*api.Cluster)) sandbox.Result {
	c.t.Helper()
	cfg := c.config(r)
	edit(&cfg)
	text, err := cfg.YAML()
	c.must(errors.Join(err, os.WriteFile(c.Path("edited.yaml"), text, 0o600)))
	return c.try(r, c.Client(), "apply", "--config", c.Path("edited.yaml"))
}

func keep(n uint16) func(*api.Cluster) { return func(cfg *api.Cluster) { cfg.Backup.Keep = n } }

func (c *cluster) storedState(h *sandbox.Host) string {
	c.t.Helper()
	text, err := os.ReadFile(filepath.Join(h.Assets(), "state", "desired.json"))
	c.must(err)
	return string(text)
}

// has reads through the gateway.
func (c *cluster) has(key string) bool {
	c.t.Helper()
	client, err := c.Etcd()
	c.must(err)
	defer client.Close()
	reply, err := client.Get(c.ctx, key)
	c.must(err)
	return reply.Count > 0
}

func (c *cluster) put(key string) {
	c.t.Helper()
	client, err := c.Etcd()
	c.must(err)
	defer client.Close()
	_, err = client.Put(c.ctx, key, "")
	c.must(err)
}

// snapshot returns the location of one that the release has saved.
func (c *cluster) snapshot(r release) string {
	c.t.Helper()
	var saved struct{ Location string }
	c.must(json.Unmarshal([]byte(c.run(r, "snapshot", "save", "--store", c.Path("by-hand"), "-o", "json")), &saved))
	return saved.Location
}

// destroy leaves the hosts as a reinstall would.
func (c *cluster) destroy(hosts ...*sandbox.Host) {
	c.t.Helper()
	for _, h := range hosts {
		c.must(errors.Join(h.Kill(), os.RemoveAll(h.DataDir()), os.RemoveAll(filepath.Join(h.Assets(), "state"))))
	}
}

func (c *cluster) addHost(number int) *sandbox.Host {
	c.t.Helper()
	h, err := c.AddHost(fmt.Sprint("cp-", number), c.Address(10+number))
	c.must(err)
	return h
}
