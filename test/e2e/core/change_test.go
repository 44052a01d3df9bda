package core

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

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

func TestGrowAndShrinkUnnoticed(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	c.Healthy()
	c.Unnoticed(func() {
		c.Expect(c.Apply(c.NodesNamed(1, 2, 3)), 0, "hosts/cp-2", "hosts/cp-3")
		c.Boot(2, 3)
		c.Healthy()
		c.Expect(c.Apply(c.NodesNamed(1, 2, 3, 4, 5)), 0)
		c.Boot(4, 5)
		c.Healthy()
		c.HasMembers("cp-1", "cp-2", "cp-3", "cp-4", "cp-5")
		c.Expect(c.Apply(c.NodesNamed(3, 4, 5)), 0)
		c.Healthy()
		c.HasMembers("cp-3", "cp-4", "cp-5")
		c.Expect(c.Apply(c.NodesNamed(5)), 0)
		c.Healthy()
		c.HasMembers("cp-5")
	})
}

func TestHealthyNodeIsReplacedByAddingFirst(t *testing.T) {
	db := e2e.Database(t, livedin.Small)
	c := e2e.LivedIn(t, db)
	old, before := c.Host("cp-1"), c.Healthy()
	steps := []string{"add cp-4 as a learner", "promote cp-4", "drain cp-1", "remove cp-1"}
	if dry := c.Apply(c.NodesNamed(2, 3, 4), "--dry-run"); dry.Err() != nil || !e2e.InOrder(dry.Stdout, steps...) {
		t.Fatalf("the dry run: %+v", dry)
	}
	e2e.Equal(t, "config version after the dry run", c.Healthy().ResourceVersion, before.ResourceVersion)
	c.Expect(c.On("cp-2", "apply", "--config", c.Edited(c.NodesNamed(2, 3, 4))), 3, "requires the admin bundle")

	// One connection is made with the certificate that cp-1 issued to its kube-apiserver, the others with its own.
	cfg := e2e.TLSConfig(t, filepath.Join(old.Assets(), "pki", "apiserver-client.crt"), filepath.Join(old.Assets(), "pki", "apiserver-client.key"))
	cfg.NextProtos = []string{"h2"}
	host := filepath.Join(old.Assets(), "private", "host.pem")
	const report = "POST /v1/report HTTP/1.1\r\nHost: agent\r\nContent-Length: 0\r\n\r\n"
	conns := []*tls.Conn{
		c.InUse(cfg, "10.77.0.12:2379", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"),
		c.InUse(e2e.TLSConfig(t, host, host), "10.77.0.12:2380", "GET /members HTTP/1.1\r\nHost: peer\r\n\r\n"),
		c.InUse(e2e.TLSConfig(t, host, host), "10.77.0.12:2382", report),
	}

	c.Must(c.UnderUsualLoad(db, 0, func() {
		c.Expect(c.Apply(c.NodesNamed(2, 3, 4), "--yes"), 0)
		c.Boot(4)
		c.HistoryHas(append(steps, "revoke its bundle")...)
	}).Err())
	c.HasMembers("cp-2", "cp-3", "cp-4")
	c.Must(db.VerifyHistory(c.Ctx, c.EtcdOf(c.Host("cp-4"))))
	// An agent closes a connection at its next request, so that the host is told why.
	_, _ = io.WriteString(conns[2], report)
	for _, conn := range conns {
		// Less than any port lets a connection idle.
		c.Must(conn.SetReadDeadline(time.Now().Add(20 * time.Second)))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the revoked host's connection to %s stayed open", conn.RemoteAddr())
		}
	}
	c.Opens("a revoked host's certificate", e2e.TLSConfig(t, host, host))
	c.Answers(old, "/readyz", http.StatusServiceUnavailable)
}

func TestDeadNodeIsReplacedByRemovingFirst(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	c.Must(c.Host("cp-3").Kill())
	c.Says("cp-3 does not answer")
	c.Expect(c.Apply(c.NodesNamed(1, 3, 4)), 3, "could not be completed safely", "cp-3")
	c.Expect(c.Apply(c.NodesNamed(1, 2, 4)), 0)
	c.Boot(4)
	c.Healthy()
	c.HistoryHas("remove cp-3", "add cp-4 as a learner", "promote cp-4")
	c.HoldsSeed(c.Host("cp-4"))

	// It comes back on its old data, learns that it is not wanted, and serves nothing.
	c.Must(c.Host("cp-3").Start())
	c.Answers(c.Host("cp-3"), "/readyz", http.StatusServiceUnavailable, "revoked")
	c.HasMembers("cp-1", "cp-2", "cp-4")
}

func TestOnlyOneOfTwoAppliesWins(t *testing.T) {
	c := e2e.Installed(t)
	off := c.Follower()
	c.Must(off.Kill())
	names := []string{"first.example.test", "second.example.test"}
	codes := make([]int, len(names))
	var files []string
	for _, name := range names {
		files = append(files, c.Edited(func(cfg *api.Cluster) { cfg.Publish.Kubeconfig = "/etc/" + name }))
	}
	var applying sync.WaitGroup
	for i, file := range files {
		applying.Go(func() { codes[i] = c.Etcdpivot(c.Ctx, "apply", "--config", file).ExitCode })
	}
	applying.Wait()
	if !slices.Equal(slices.Sorted(slices.Values(codes)), []int{0, 3}) {
		t.Fatalf("the applies exited with %v", codes)
	}

	c.Must(off.Start())
	c.Eventually(func() error {
		if data, err := os.ReadFile(filepath.Join(off.Assets(), "cluster.yaml")); !strings.Contains(string(data), names[slices.Index(codes, 0)]) {
			return errors.Join(err, fmt.Errorf("the host that was off has:\n%s", data))
		}
		return nil
	})
}

func TestLostBundleIsIssuedAgain(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	h := c.Host("cp-2")
	before := e2e.Member(c.Healthy(), h.Name).ID
	c.Expect(c.Etcdpivot(c.Ctx, "apply", "--reissue", h.Name), 3, "stop it first")
	c.Must(errors.Join(h.Kill(), os.Rename(h.Assets(), c.Path("stolen"))))
	c.Says("cp-2 does not answer")
	c.Run("apply", "--reissue", h.Name)
	c.Must(h.Start())
	e2e.Equal(t, "member", e2e.Member(c.Healthy(), h.Name).ID, before)
	c.HoldsSeed(h)
	stolen := c.Path("stolen", "private", "host.pem")
	c.Opens("the lost bundle", e2e.TLSConfig(t, stolen, stolen))
}
