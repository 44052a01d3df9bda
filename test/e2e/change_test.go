package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// edited writes the running config with a change, and returns the file.
func (c *cluster) edited(change func(*api.Cluster)) string {
	c.t.Helper()
	var cfg api.Cluster
	c.must(yaml.UnmarshalStrict([]byte(c.run("config", "get")), &cfg))
	change(&cfg)
	data, err := cfg.YAML()
	c.must(err)
	file := filepath.Join(c.t.TempDir(), "cluster.yaml")
	c.must(os.WriteFile(file, data, 0o600))
	return file
}

func (c *cluster) apply(change func(*api.Cluster), flags ...string) sandbox.Result {
	c.t.Helper()
	return c.Etcdpivot(c.ctx, append([]string{"apply", "--config", c.edited(change)}, flags...)...)
}

// nodes makes the config's nodes those of these numbers.
func (c *cluster) nodes(numbers ...int) func(*api.Cluster) {
	return func(cfg *api.Cluster) {
		cfg.Nodes = nil
		for _, n := range numbers {
			cfg.Nodes = append(cfg.Nodes, api.Node{Name: fmt.Sprintf("cp-%d", n), Address: c.Address(10 + n)})
		}
	}
}

func (c *cluster) boot(numbers ...int) {
	c.t.Helper()
	for _, n := range numbers {
		h, err := c.AddHost(fmt.Sprintf("cp-%d", n), c.Address(10+n))
		c.must(err)
		c.startWith(h)
	}
}

func inOrder(text string, steps ...string) bool {
	for _, step := range steps {
		var found bool
		if _, text, found = strings.Cut(text, step); !found {
			return false
		}
	}
	return true
}

func (c *cluster) historyHas(steps ...string) {
	c.t.Helper()
	c.eventually(func() error {
		if history := c.Etcdpivot(c.ctx, "status", "--history").Stdout; !inOrder(history, steps...) {
			return fmt.Errorf("the history lacks %q:\n%s", steps, history)
		}
		return nil
	})
}

func TestGrowAndShrinkUnnoticed(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	c.healthy()
	c.unnoticed(func() {
		c.expect(c.apply(c.nodes(1, 2, 3)), 0, "hosts/cp-2", "hosts/cp-3")
		c.boot(2, 3)
		c.healthy()
		c.expect(c.apply(c.nodes(1, 2, 3, 4, 5)), 0)
		c.boot(4, 5)
		c.healthy()
		c.hasMembers("cp-1", "cp-2", "cp-3", "cp-4", "cp-5")
		c.expect(c.apply(c.nodes(3, 4, 5)), 0)
		c.healthy()
		c.hasMembers("cp-3", "cp-4", "cp-5")
		c.expect(c.apply(c.nodes(5)), 0)
		c.healthy()
		c.hasMembers("cp-5")
	})
}

func TestHealthyNodeIsReplacedByAddingFirst(t *testing.T) {
	c := installed(t)
	old, before := c.Host("cp-1"), c.healthy()
	steps := []string{"add cp-4 as a learner", "promote cp-4", "drain cp-1", "remove cp-1"}
	if dry := c.apply(c.nodes(2, 3, 4), "--dry-run"); dry.Err() != nil || !inOrder(dry.Stdout, steps...) {
		t.Fatalf("the dry run: %+v", dry)
	}
	equal(t, "config version after the dry run", c.healthy().ResourceVersion, before.ResourceVersion)
	c.expect(c.on("cp-2", "apply", "--config", c.edited(c.nodes(2, 3, 4))), 3, "takes the admin bundle")

	// One connection is made with the certificate that cp-1 issued to its kube-apiserver, the others with its own.
	cfg := tlsConfig(t, filepath.Join(old.Assets(), "pki", "apiserver-client.crt"), filepath.Join(old.Assets(), "pki", "apiserver-client.key"))
	cfg.NextProtos = []string{"h2"}
	host := filepath.Join(old.Assets(), "private", "host.pem")
	const report = "POST /v1/report HTTP/1.1\r\nHost: agent\r\nContent-Length: 0\r\n\r\n"
	conns := []*tls.Conn{
		c.inUse(cfg, "10.77.0.12:2379", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"),
		c.inUse(tlsConfig(t, host, host), "10.77.0.12:2380", "GET /members HTTP/1.1\r\nHost: peer\r\n\r\n"),
		c.inUse(tlsConfig(t, host, host), "10.77.0.12:2382", report),
	}

	c.unnoticed(func() {
		c.expect(c.apply(c.nodes(2, 3, 4), "--yes"), 0)
		c.boot(4)
		c.historyHas(append(steps, "revoke its bundle")...)
	})
	c.hasMembers("cp-2", "cp-3", "cp-4")
	// An agent closes a connection at its next request, so that the host is told why.
	_, _ = io.WriteString(conns[2], report)
	for _, conn := range conns {
		// Less than any port lets a connection idle.
		c.must(conn.SetReadDeadline(time.Now().Add(20 * time.Second)))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the revoked host's connection to %s stayed open", conn.RemoteAddr())
		}
	}
	c.opens("a revoked host's certificate", tlsConfig(t, host, host))
	c.answers(old, "/readyz", http.StatusServiceUnavailable)
}

func TestDeadNodeIsReplacedByRemovingFirst(t *testing.T) {
	c := installed(t)
	c.seed()
	c.must(c.Host("cp-3").Kill())
	c.says("cp-3 does not answer")
	c.expect(c.apply(c.nodes(1, 3, 4)), 3, "could not be completed safely", "cp-3")
	c.expect(c.apply(c.nodes(1, 2, 4)), 0)
	c.boot(4)
	c.healthy()
	c.historyHas("remove cp-3", "add cp-4 as a learner", "promote cp-4")
	c.holdsSeed(c.Host("cp-4"))

	// It comes back on its old data, learns that it is not wanted, and serves nothing.
	c.must(c.Host("cp-3").Start())
	c.answers(c.Host("cp-3"), "/readyz", http.StatusServiceUnavailable, "revoked")
	c.hasMembers("cp-1", "cp-2", "cp-4")
}

func TestOnlyOneOfTwoAppliesWins(t *testing.T) {
	c := installed(t)
	off := c.follower()
	c.must(off.Kill())
	names := []string{"first.example.test", "second.example.test"}
	codes := make([]int, len(names))
	var files []string
	for _, name := range names {
		files = append(files, c.edited(func(cfg *api.Cluster) { cfg.Publish.Kubeconfig = "/etc/" + name }))
	}
	var applying sync.WaitGroup
	for i, file := range files {
		applying.Go(func() { codes[i] = c.Etcdpivot(c.ctx, "apply", "--config", file).ExitCode })
	}
	applying.Wait()
	if !slices.Equal(slices.Sorted(slices.Values(codes)), []int{0, 3}) {
		t.Fatalf("the applies exited with %v", codes)
	}

	c.must(off.Start())
	c.eventually(func() error {
		if data, err := os.ReadFile(filepath.Join(off.Assets(), "cluster.yaml")); !strings.Contains(string(data), names[slices.Index(codes, 0)]) {
			return errors.Join(err, fmt.Errorf("the host that was off has:\n%s", data))
		}
		return nil
	})
}

func TestLostBundleIsIssuedAgain(t *testing.T) {
	c := installed(t)
	c.seed()
	h := c.Host("cp-2")
	before := member(c.healthy(), h.Name).ID
	c.expect(c.Etcdpivot(c.ctx, "apply", "--reissue", h.Name), 3, "stop it first")
	c.must(errors.Join(h.Kill(), os.Rename(h.Assets(), c.Path("stolen"))))
	c.says("cp-2 does not answer")
	c.run("apply", "--reissue", h.Name)
	c.must(h.Start())
	equal(t, "member", member(c.healthy(), h.Name).ID, before)
	c.holdsSeed(h)
	stolen := c.Path("stolen", "private", "host.pem")
	c.opens("the lost bundle", tlsConfig(t, stolen, stolen))
}
