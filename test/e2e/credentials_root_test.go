package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func (c *cluster) adminTLS(bundle string) *tls.Config {
	return tlsConfig(c.t, filepath.Join(bundle, "pki", "client.crt"), filepath.Join(bundle, "pki", "client.key"))
}

func (c *cluster) hostTLS(h *sandbox.Host) *tls.Config {
	file := filepath.Join(h.Assets(), "private", "host.pem")
	return tlsConfig(c.t, file, file)
}

func (c *cluster) consumerTLS(dir string) *tls.Config {
	return tlsConfig(c.t, filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
}

// issue has the admin bundle issue a consumer's certificate.
func (c *cluster) issue(name string, flags ...string) *tls.Config {
	c.t.Helper()
	dir := c.t.TempDir()
	c.run(append([]string{"certs", "issue", "--name", name, "--out", dir}, flags...)...)
	return c.consumerTLS(dir)
}

// rootNow returns a check of whether a client that trusts only the present root accepts a member.
func (c *cluster) rootNow() (accepts func(*sandbox.Host) bool) {
	pem, err := os.ReadFile(filepath.Join(c.Admin(), "pki", "ca.crt"))
	c.must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return func(h *sandbox.Host) bool {
		cfg := c.adminTLS(c.Admin())
		cfg.InsecureSkipVerify, cfg.RootCAs, cfg.ServerName = false, roots, h.Name
		_, err := c.handshake(cfg, h.Address().String()+":2382")
		return err == nil
	}
}

func (c *cluster) restartAPIServer() {
	c.t.Helper()
	server, err := c.Process("kube-apiserver")
	c.must(err)
	c.must(errors.Join(server.Kill(), c.StartKubernetes(c.ctx)))
}

// killedAtEach runs an admin's command until it has been killed at every point, and then once more.
func (c *cluster) killedAtEach(points []string, args ...string) sandbox.Result {
	c.t.Helper()
	k := c.crashing(points...)
	command := sandbox.Command{Args: append([]string{binary}, args...), Env: append(c.Client().Env(), "ETCDPIVOT_CRASH_DIR="+k.dir)}
	for range points {
		c.expect(c.Client().Run(c.ctx, command), killed)
		c.expect(c.Etcdpivot(c.ctx, "status"), 0)
	}
	return c.Client().Run(c.ctx, command)
}

func TestRootIsReplacedUnnoticedWithAKillAtEachStep(t *testing.T) {
	c := start(t, sandbox.Options{ClientAs: "cp-1", Configure: foundOnNode})
	c.healthy()
	h, oldTrust := c.Host("cp-2"), c.rootNow()
	oldHost, oldAdmin, oldConsumer := c.hostTLS(h), c.adminTLS(c.Admin()), c.issue("cilium")
	c.expect(c.Etcdpivot(c.ctx, "certs", "rotate", "--root"), 3, "cut these consumers off: cilium", "--yes")
	c.expect(c.on("cp-1", "certs", "rotate", "--root"), 3, "admin bundle")
	c.opens("the consumer", oldConsumer, 2379)
	c.unnoticed(func() {
		points := []string{"root-drawn", "root-prepared", "root-kept", "root-copied", "root-promoted", "root-switched"}
		c.expect(c.killedAtEach(points, "certs", "rotate", "--root", "--yes"), 0, "accept only the new root")
		// The members' restarts make kube-apiserver connect again, with the root that it was started with.
		c.run("wait", "--for", "condition=UpToDate")
	})
	c.opens("the old root's host", oldHost)
	c.opens("the old root's administrator", oldAdmin)
	c.opens("the old root's consumer", oldConsumer)
	c.opens("the new root's consumer", c.issue("cilium"), 2379)
	equal(t, "whether the old and the new root verify a member", []bool{oldTrust(h), c.rootNow()(h)}, []bool{true, true})
	c.expect(c.Etcdpivot(c.ctx, "certs", "rotate", "--root", "-o", "json"), 0, `"changed": false`)
	c.expect(c.Etcdpivot(c.ctx, "certs", "rotate", "--issuers"), 1, "--finish")

	c.restartAPIServer()
	c.unnoticed(func() {
		c.expect(c.killedAtEach([]string{"root-finished"}, "certs", "rotate", "--root", "--finish"), 0)
		c.run("certs", "rotate", "--issuers")
		c.restartNodes()
	})
	equal(t, "whether the old root verifies a member", oldTrust(h), false)
	if _, err := os.Stat(filepath.Join(c.Admin(), "private", "former")); err == nil {
		t.Error("the old root's key is still in the admin bundle")
	}
	c.run("doctor")
}

func TestRootIsReplacedWhileHostsAreKilledOrOff(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 5, ClientAs: "cp-1", Configure: with(foundOnNode, withReplicas)})
	c.healthy()
	c.seed()
	stale, _ := c.token()
	joined := c.machine(1)
	c.must(errors.Join(c.join(joined, stale).Err(), joined.Start()))
	c.run("leave", "cp-3")
	early, late, crashing := c.Host("cp-4"), c.Host("cp-5"), c.Host("cp-2")
	c.stop(crashing)
	k := c.crashing("root-issuer", "root-replaced")
	k.keep(crashing)
	c.healthy()
	c.must(early.Kill())

	supplied := filepath.Join(c.Path("other"), "admin")
	c.run("render", "--config", filepath.Join(c.Admin(), "cluster.yaml"), "--out", c.Path("other"))
	rotate := []string{"certs", "rotate", "--root", "--ca-cert", filepath.Join(supplied, "pki", "ca.crt"), "--ca-key", filepath.Join(supplied, "private", "ca.key")}
	c.expect(c.Etcdpivot(c.ctx, append(rotate[:6:6], filepath.Join(c.Admin(), "private", "ca.key"))...), 2, "does not match")
	c.expect(c.Etcdpivot(c.ctx, rotate...), 1, "cp-4 does not answer", "--reissue")
	c.must(early.Start())
	c.says("A host that was off")
	c.eventually(func() error { return c.Etcdpivot(c.ctx, rotate...).Err() })
	c.run("certs", "rotate", "--root", "--finish")
	c.healthy()
	equal(t, "the points not reached", k.left(), nil)
	c.opens("the supplied root's administrator", c.adminTLS(supplied), 2379, 2382)
	c.expect(c.Etcdpivot(c.ctx, append(rotate, "-o", "json")...), 0, `"changed": false`)
	c.expect(c.join(c.machine(2), stale, "--join", "10.77.0.11"), 3, "token is not for the cluster")

	// This host is off through the next rotation, and gets a new bundle. Its bundle is where an install has put it.
	root := t.TempDir()
	c.must(errors.Join(late.Kill(), os.CopyFS(filepath.Join(root, "etc", "etcdpivot"), os.DirFS(late.Assets()))))
	before := c.until("it is missed", func(s api.Status) bool { return s.Is(api.ConditionDegraded) && s.Is(api.ConditionAvailable) })
	c.expect(c.Etcdpivot(c.ctx, "certs", "rotate", "--root"), 1, "cp-5 does not answer")
	c.expect(c.Etcdpivot(c.ctx, "certs", "rotate", "--root", "--finish", "--timeout", "2s"), 3, "has yet to be restarted")
	c.run("apply", "--reissue", late.Name)
	c.expect(c.on(late.Name, "install", "--root", root), 0)
	c.must(late.Start("--assets", filepath.Join(root, "etc", "etcdpivot")))
	c.run("certs", "rotate", "--root", "--finish")
	equal(t, "its member", member(c.healthy(), late.Name).ID, member(before, late.Name).ID)
	c.holdsSeed(early, late, joined)
}

func TestRunbookForLeaks(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", Configure: with(foundOnNode, withReplicas)})
	c.healthy()
	c.seed()
	dir := t.TempDir()
	cilium := func() *tls.Config { return c.consumerTLS(filepath.Join(dir, "cilium-etcd")) }
	ends := func(section string, leaked *tls.Config, env ...string) {
		t.Helper()
		c.follow(section, dir, env...)
		c.run("wait", "--for", "condition=Available")
		c.opens("what leaked under "+section, leaked)
	}
	ends("A consumer's key", c.issue("cilium"))
	c.opens("the consumer's next certificate", cilium(), 2379)
	ends("The admin certificate", c.adminTLS(c.Admin()))
	token, id := c.token()
	c.follow("A token", dir, "TOKEN_ID="+id)
	c.expect(c.join(c.machine(1), token), 3, "revoked")
	h := c.Host("cp-2")
	c.stop(h)
	ends("A host's bundle", c.hostTLS(h))
	c.must(h.Start())
	c.healthy()

	ends("The root's key", cilium())
	c.follow("Finish the rotation", dir)
	c.healthy()
	c.opens("the consumer's certificate from the new root", cilium(), 2379)

	old := cilium()
	c.follow("A planned rotation", dir)
	c.opens("the consumer's certificate from before", old, 2379)
	c.opens("its next one", cilium(), 2379)
	c.eventually(func() error { return c.Etcdpivot(c.ctx, "certs", "rotate", "--root", "--yes").Err() })
	c.follow("Finish the rotation", dir)
	c.holdsSeed(c.Nodes()...)
}

func TestRunbookForALostAdminBundle(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", Configure: foundOnNode})
	c.healthy()
	c.seed()
	dir, lost := t.TempDir(), c.adminTLS(c.Admin())
	c.must(os.Remove(filepath.Join(c.Admin(), "private", "ca.key")))
	c.expect(c.on("cp-2", "certs", "consent", "abc"), 2, "64 digits")
	c.expect(c.on("cp-3", "certs", "rotate", "--root", "--out", filepath.Join(dir, "alone")), 3, "the consent of 2 of the 3 nodes")
	c.follow("Admin bundle lost", dir)
	c.must(errors.Join(os.RemoveAll(c.Admin()), os.Rename(filepath.Join(dir, "new-admin"), c.Admin())))
	c.run("certs", "rotate", "--root", "--finish")
	c.opens("the lost bundle", lost)

	c.expect(c.apply(c.nodes(1, 2, 4)), 0, "hosts/cp-4")
	c.boot(4)
	c.healthy()
	c.holdsSeed(c.Host("cp-4"))
}
