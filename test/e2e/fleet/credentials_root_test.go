package fleet

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func adminTLS(c *e2e.Cluster, bundle string) *tls.Config {
	return e2e.TLSConfig(c.T, filepath.Join(bundle, "pki", "client.crt"), filepath.Join(bundle, "pki", "client.key"))
}

// rootNow returns a check of whether a client that trusts only the present root accepts a member.
func rootNow(c *e2e.Cluster) (accepts func(*sandbox.Host) bool) {
	pem, err := os.ReadFile(filepath.Join(c.Admin(), "pki", "ca.crt"))
	c.Must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return func(h *sandbox.Host) bool {
		cfg := adminTLS(c, c.Admin())
		cfg.InsecureSkipVerify, cfg.RootCAs, cfg.ServerName = false, roots, h.Name
		_, err := c.Handshake(cfg, h.Address().String()+":2382")
		return err == nil
	}
}

// killedAtEach runs an admin's command until it has been killed at every point, and then once more.
func killedAtEach(c *e2e.Cluster, points []string, args ...string) sandbox.Result {
	c.T.Helper()
	k := c.Crashing(points...)
	command := sandbox.Command{Args: append([]string{e2e.Binary}, args...), Env: append(c.Client().Env(), "ETCDPIVOT_CRASH_DIR="+k.Dir)}
	for range points {
		c.Expect(c.Client().Run(c.Ctx, command), e2e.Killed)
		c.Expect(c.Etcdpivot(c.Ctx, "status"), 0)
	}
	return c.Client().Run(c.Ctx, command)
}

func TestRootIsReplacedUnnoticedWithAKillAtEachStep(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{ClientAs: "cp-1", Configure: e2e.FoundOnNode})
	c.Healthy()
	h, oldTrust := c.Host("cp-2"), rootNow(c)
	oldHost, oldAdmin, oldConsumer := c.HostTLS(h), adminTLS(c, c.Admin()), c.Issue("cilium")
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate", "--root"), 3, "cut these consumers off: cilium", "--yes")
	c.Expect(c.On("cp-1", "certs", "rotate", "--root"), 3, "admin bundle")
	c.Opens("the consumer", oldConsumer, 2379)
	c.Unnoticed(func() {
		points := []string{"root-drawn", "root-prepared", "root-kept", "root-copied", "root-promoted", "root-switched"}
		c.Expect(killedAtEach(c, points, "certs", "rotate", "--root", "--yes"), 0, "accept only the new root")
		// The members' restarts make kube-apiserver connect again, with the root that it was started with.
		c.Run("wait", "--for", "condition=UpToDate")
	})
	c.Opens("the old root's host", oldHost)
	c.Opens("the old root's administrator", oldAdmin)
	c.Opens("the old root's consumer", oldConsumer)
	c.Opens("the new root's consumer", c.Issue("cilium"), 2379)
	e2e.Equal(t, "whether the old and the new root verify a member", []bool{oldTrust(h), rootNow(c)(h)}, []bool{true, true})
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate", "--root", "-o", "json"), 0, `"changed": false`)
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate", "--issuers"), 1, "--finish")

	c.RestartAPIServer()
	c.Unnoticed(func() {
		c.Expect(killedAtEach(c, []string{"root-finished"}, "certs", "rotate", "--root", "--finish"), 0)
		c.Run("certs", "rotate", "--issuers")
		c.RestartNodes()
	})
	e2e.Equal(t, "whether the old root verifies a member", oldTrust(h), false)
	if _, err := os.Stat(filepath.Join(c.Admin(), "private", "former")); err == nil {
		t.Error("the old root's key is still in the admin bundle")
	}
	c.Run("doctor")
}

func TestRootIsReplacedWhileHostsAreKilledOrOff(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 5, ClientAs: "cp-1", Configure: e2e.With(e2e.FoundOnNode, e2e.WithReplicas)})
	c.Healthy()
	c.Seed()
	stale, _ := c.Token()
	joined := c.Machine(1)
	c.Must(errors.Join(c.Join(joined, stale).Err(), joined.Start()))
	c.Run("leave", "cp-3")
	early, late, crashing := c.Host("cp-4"), c.Host("cp-5"), c.Host("cp-2")
	c.Stop(crashing)
	k := c.Crashing("root-issuer", "root-replaced")
	k.Keep(crashing)
	c.Healthy()
	c.Must(early.Kill())

	supplied := filepath.Join(c.Path("other"), "admin")
	c.Run("render", "--config", filepath.Join(c.Admin(), "cluster.yaml"), "--out", c.Path("other"))
	rotate := []string{"certs", "rotate", "--root", "--ca-cert", filepath.Join(supplied, "pki", "ca.crt"), "--ca-key", filepath.Join(supplied, "private", "ca.key")}
	c.Expect(c.Etcdpivot(c.Ctx, append(rotate[:6:6], filepath.Join(c.Admin(), "private", "ca.key"))...), 2, "does not match")
	c.Expect(c.Etcdpivot(c.Ctx, rotate...), 1, "cp-4 does not answer", "--reissue")
	c.Must(early.Start())
	c.Says("A host that was off")
	c.Eventually(func() error { return c.Etcdpivot(c.Ctx, rotate...).Err() })
	c.Run("certs", "rotate", "--root", "--finish")
	c.Healthy()
	e2e.Equal(t, "the points not reached", k.Left(), nil)
	c.Opens("the supplied root's administrator", adminTLS(c, supplied), 2379, 2382)
	c.Expect(c.Etcdpivot(c.Ctx, append(rotate, "-o", "json")...), 0, `"changed": false`)
	c.Expect(c.Join(c.Machine(2), stale, "--join", "10.77.0.11"), 3, "token is not for the cluster")

	// This host is off through the next rotation, and gets a new bundle. Its bundle is where an install has put it.
	root := t.TempDir()
	c.Must(errors.Join(late.Kill(), os.CopyFS(filepath.Join(root, "etc", "etcdpivot"), os.DirFS(late.Assets()))))
	before := c.Until("it is missed", func(s api.Status) bool { return s.Is(api.ConditionDegraded) && s.Is(api.ConditionAvailable) })
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate", "--root"), 1, "cp-5 does not answer")
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate", "--root", "--finish", "--timeout", "2s"), 3, "has yet to be restarted")
	c.Run("apply", "--reissue", late.Name)
	c.Expect(c.On(late.Name, "install", "--root", root), 0)
	c.Must(late.Start("--assets", filepath.Join(root, "etc", "etcdpivot")))
	c.Run("certs", "rotate", "--root", "--finish")
	e2e.Equal(t, "its member", e2e.Member(c.Healthy(), late.Name).ID, e2e.Member(before, late.Name).ID)
	c.HoldsSeed(early, late, joined)
}

func TestRunbookForLeaks(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", Configure: e2e.With(e2e.FoundOnNode, e2e.WithReplicas)})
	c.Healthy()
	c.Seed()
	dir := t.TempDir()
	cilium := func() *tls.Config { return c.ConsumerTLS(filepath.Join(dir, "cilium-etcd")) }
	ends := func(section string, leaked *tls.Config, env ...string) {
		t.Helper()
		c.Follow(section, dir, env...)
		c.Run("wait", "--for", "condition=Available")
		c.Opens("what leaked under "+section, leaked)
	}
	ends("A consumer's key", c.Issue("cilium"))
	c.Opens("the consumer's next certificate", cilium(), 2379)
	ends("The admin certificate", adminTLS(c, c.Admin()))
	token, id := c.Token()
	c.Follow("A token", dir, "TOKEN_ID="+id)
	c.Expect(c.Join(c.Machine(1), token), 3, "revoked")
	h := c.Host("cp-2")
	c.Stop(h)
	ends("A host's bundle", c.HostTLS(h))
	c.Must(h.Start())
	c.Healthy()

	ends("The root's key", cilium())
	c.Follow("Finish the rotation", dir)
	c.Healthy()
	c.Opens("the consumer's certificate from the new root", cilium(), 2379)

	old := cilium()
	c.Follow("A planned rotation", dir)
	c.Opens("the consumer's certificate from before", old, 2379)
	c.Opens("its next one", cilium(), 2379)
	c.Eventually(func() error { return c.Etcdpivot(c.Ctx, "certs", "rotate", "--root", "--yes").Err() })
	c.Follow("Finish the rotation", dir)
	c.HoldsSeed(c.Nodes()...)
}

func TestRunbookForALostAdminBundle(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", Configure: e2e.FoundOnNode})
	c.Healthy()
	c.Seed()
	dir, lost := t.TempDir(), adminTLS(c, c.Admin())
	c.Must(os.Remove(filepath.Join(c.Admin(), "private", "ca.key")))
	c.Expect(c.On("cp-2", "certs", "consent", "abc"), 2, "64 digits")
	c.Expect(c.On("cp-3", "certs", "rotate", "--root", "--out", filepath.Join(dir, "alone")), 3, "the consent of 2 of the 3 nodes")
	c.Follow("Admin bundle lost", dir)
	c.Must(errors.Join(os.RemoveAll(c.Admin()), os.Rename(filepath.Join(dir, "new-admin"), c.Admin())))
	c.Run("certs", "rotate", "--root", "--finish")
	c.Opens("the lost bundle", lost)

	c.Expect(c.Apply(c.NodesNamed(1, 2, 4)), 0, "hosts/cp-4")
	c.Boot(4)
	c.Healthy()
	c.HoldsSeed(c.Host("cp-4"))
}
