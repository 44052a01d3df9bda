package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func lasting(d time.Duration) func(*api.Cluster) {
	return func(cfg *api.Cluster) { cfg.Certificates.Lifetime = api.Duration(d) }
}

// leafOf reads kube-apiserver's certificate from a host's bundle.
func (c *cluster) leafOf(h *sandbox.Host) *x509.Certificate {
	c.t.Helper()
	data, err := os.ReadFile(filepath.Join(h.Assets(), "pki", "apiserver-client.crt"))
	c.must(err)
	block, _ := pem.Decode(data)
	cert, err := x509.ParseCertificate(block.Bytes)
	c.must(err)
	return cert
}

// outlive returns once the leaves that the nodes hold now have expired. Each node's two end within a second.
func (c *cluster) outlive() {
	c.t.Helper()
	var end time.Time
	for _, h := range c.Nodes() {
		if at := c.leafOf(h).NotAfter; at.After(end) {
			end = at
		}
	}
	select {
	case <-time.After(time.Until(end) + time.Second):
	case <-c.ctx.Done():
		c.t.Fatalf("the leaves last until %s", end)
	}
}

// heldKey names a certificate by its host and kind.
type heldKey struct{ host, kind string }

func (c *cluster) heldKeys() map[heldKey]string {
	c.t.Helper()
	var report struct {
		Hosts []struct {
			Name         string
			Certificates []struct{ Kind, Key string }
		}
	}
	c.must(json.Unmarshal([]byte(c.run("certs", "status", "-o", "json")), &report))
	keys := map[heldKey]string{}
	for _, h := range report.Hosts {
		for _, cert := range h.Certificates {
			keys[heldKey{h.Name, cert.Kind}] = cert.Key
		}
	}
	equal(c.t, "certificates on the hosts", len(keys), 4*len(c.Nodes()))
	return keys
}

// changesKeys checks that do replaces the keys of exactly these kinds, on every node.
func (c *cluster) changesKeys(do func(), kinds ...string) {
	c.t.Helper()
	before := c.heldKeys()
	do()
	after := c.heldKeys()
	for _, h := range c.Nodes() {
		var changed []string
		for _, kind := range []string{"root", "issuer", "host", "apiserver-client"} {
			if at := (heldKey{h.Name, kind}); before[at] != after[at] {
				changed = append(changed, kind)
			}
		}
		equal(c.t, "new keys on "+h.Name, changed, kinds)
	}
}

// restartNodes makes every client and peer connect again.
func (c *cluster) restartNodes() {
	c.t.Helper()
	for _, h := range c.Nodes() {
		c.stop(h)
		c.must(h.Start())
		c.healthy()
	}
}

func TestCertificatesRenewUnderKubeAPIServer(t *testing.T) {
	c := start(t, sandbox.Options{ClientAs: "cp-1", Configure: with(foundOnNode, lasting(12*time.Second))})
	c.healthy()
	c.changesKeys(func() {
		c.unnoticed(func() {
			for range 2 {
				c.outlive()
				// A restart would renew them too, so this comes first.
				c.eventually(func() error { return c.Etcdpivot(c.ctx, "certs", "status").Err() })
				c.restartNodes()
			}
		})
	})
}

func TestCertificatesRotateUnderKubeAPIServer(t *testing.T) {
	c := start(t, sandbox.Options{ClientAs: "cp-1", Configure: foundOnNode})
	c.healthy()
	issued := c.t.TempDir()
	c.expect(c.on("cp-2", "certs", "issue", "--name", "cilium", "--out", issued), 0, "apply --reissue cp-2")
	c.unnoticed(func() {
		c.changesKeys(func() { c.expect(c.on("cp-2", "certs", "rotate"), 0, "cp-1 has new leaves") }, "host", "apiserver-client")
		c.changesKeys(func() { c.run("certs", "rotate", "--issuers") }, "issuer", "host", "apiserver-client")
		c.run("certs", "rotate", "--admin")
		c.changesKeys(c.restartNodes)
	})
	c.opens("a consumer under the former issuer", tlsConfig(t, filepath.Join(issued, "tls.crt"), filepath.Join(issued, "tls.key")), 2379)
}

func TestCertificatesExpireWhileEveryHostIsOff(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", Configure: foundOnNode})
	c.healthy()
	c.seed()
	const lifetime = 10 * time.Second
	c.must(c.apply(lasting(lifetime)).Err())
	for _, h := range c.Nodes() {
		c.eventually(func() error {
			if left := time.Until(c.leafOf(h).NotAfter); left > lifetime {
				return fmt.Errorf("the leaves of %s still have %s", h.Name, left)
			}
			return nil
		})
	}
	for _, h := range append(c.Nodes(), c.Client()) {
		c.must(h.Kill())
	}
	c.outlive()
	c.expect(c.on("cp-3", "certs", "status", "--local"), 1, "the host certificate expired", "the apiserver-client certificate expired")

	c.must(errors.Join(c.Client().Start(), c.Host("cp-1").Start(), c.Host("cp-2").Start()))
	c.leader()
	// No agent has renewed this bundle.
	c.expect(c.on("cp-3", "status"), 0, "cp-1", "leader")
	c.must(c.Host("cp-3").Start())
	c.healthy()
	c.holdsSeed(c.Nodes()...)
	c.hasOnlyItsNodes()
}

func TestCertificatesOfIssuersTakeTheAdminBundle(t *testing.T) {
	c := installed(t)
	c.changesKeys(func() {
		c.expect(c.on("cp-1", "certs", "rotate", "--issuers"), 3, "admin bundle")
		file := filepath.Join(c.Host("cp-1").Assets(), "private", "host.pem")
		client := c.httpsClient(tlsConfig(t, file, file))
		for _, path := range []string{"/v1/offer-issuer", "/v1/accept-issuer"} {
			req, _ := http.NewRequestWithContext(c.ctx, http.MethodPost, api.URL(c.Host("cp-2").Address(), 2382)+path, nil)
			resp, err := client.Do(req)
			c.must(err)
			resp.Body.Close()
			equal(t, "a host's call to "+path, resp.StatusCode, http.StatusForbidden)
		}
	})
}

func TestCertificatesSurviveACrashInARotation(t *testing.T) {
	c := installed(t)
	h, k := c.Host("cp-2"), c.crashing()
	c.stop(h)
	k.start(h)
	for _, point := range []string{"before-issuer", "after-issuer", "swap-keys"} {
		c.healthy()
		k.arm(point)
		c.expect(c.Etcdpivot(c.ctx, "certs", "rotate", "--issuers"), 1, "cp-1 has", "cp-3 has", "cp-2: ", "run this again")
		c.exits(h.Name, 137)
		pair := filepath.Join(h.Assets(), "pki", "apiserver-client")
		k.start(h)
		c.healthy()
		c.opens("kube-apiserver after a crash at "+point, tlsConfig(t, pair+".crt", pair+".key"), 2379)
	}
	c.changesKeys(func() { c.run("certs", "rotate", "--issuers") }, "issuer", "host", "apiserver-client")
}

func TestCertificatesUnderAnExistingRSARoot(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", HoldAt: api.StageStartBootstrap})
	// It is as kubeadm makes one, and near its end.
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	c.must(err)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "etcd-ca"}, DNSNames: []string{"etcd-ca"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:  x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		NotBefore: time.Now().AddDate(-9, 0, 0), NotAfter: time.Now().AddDate(0, 6, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
	c.must(err)
	out, config := filepath.Dir(c.Admin()), filepath.Join(t.TempDir(), "cluster.yaml")
	c.must(errors.Join(os.Rename(filepath.Join(c.Admin(), "cluster.yaml"), config), os.RemoveAll(out)))
	for name, block := range map[string]*pem.Block{
		"pki/ca.crt":     {Type: "CERTIFICATE", Bytes: der},
		"private/ca.key": {Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)},
	} {
		path := filepath.Join(c.Admin(), name)
		c.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, pem.EncodeToMemory(block), 0o600)))
	}
	const warning = "the root certificate runs only until"
	c.expect(c.Etcdpivot(c.ctx, "render", "--config", config, "--out", out), 0, "Warning: "+warning)

	c.must(c.Resume(c.ctx))
	c.healthy()
	c.changesKeys(func() { c.run("certs", "rotate", "--issuers") }, "issuer", "host", "apiserver-client")
	c.hasOnlyItsNodes()
	c.expect(c.Etcdpivot(c.ctx, "status"), 0, "Warning: "+warning, "cp-3: "+warning)
	c.expect(c.on("cp-1", "certs", "status"), 0, "(bundle): "+warning, "cp-3: "+warning)
	if doctor := c.Etcdpivot(c.ctx, "doctor").Stdout; !containsAll(doctor, warning) {
		t.Errorf("doctor does not warn:\n%s", doctor)
	}

	other := &x509.Certificate{Subject: pkix.Name{CommonName: "other"}, NotBefore: ca.NotBefore, NotAfter: ca.NotAfter}
	der, err = x509.CreateCertificate(rand.Reader, other, ca, key.Public(), key)
	c.must(err)
	c.opens("another certificate of that CA", presenting(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}), 2379)
}

// publishWithCertificate turns publishing on, towards an API that is down, with a client certificate in a file of its own.
func (c *cluster) publishWithCertificate(left time.Duration) {
	c.t.Helper()
	dir := filepath.Dir(c.Config().Publish.Kubeconfig)
	public, key, err := ed25519.GenerateKey(rand.Reader)
	c.must(err)
	template := &x509.Certificate{NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(left)}
	der, certErr := x509.CreateCertificate(rand.Reader, template, template, public, key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	pair := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...)
	c.must(errors.Join(certErr, keyErr, os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "client.pem"), pair, 0o600),
		os.WriteFile(c.Config().Publish.Kubeconfig, []byte(`{apiVersion: v1, kind: Config, current-context: it,
contexts: [{name: it, context: {cluster: it, user: it}}], clusters: [{name: it, cluster: {server: "https://127.0.0.1:1"}}],
users: [{name: it, user: {client-certificate: client.pem, client-key: client.pem}}]}`), 0o600)))
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Publish.Enabled = new(true) }), 0)
}

func TestThePublishersCertificateIsWatchedLikeOurOwn(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	c.healthy()
	h, kubeconfig := c.Host("cp-1"), c.Config().Publish.Kubeconfig
	const warning = "the publisher certificate runs only until"
	c.publishWithCertificate(29 * 24 * time.Hour)
	c.says(warning)
	c.expect(c.Etcdpivot(c.ctx, "certs", "status"), 0, "cp-1: "+warning, "kubeconfig")
	c.expect(c.on(h.Name, "certs", "status", "--local"), 0, warning)
	c.finds(c.findings(c.Etcdpivot(c.ctx, "doctor", "-o", "json")), h.Name, "api", api.SeverityWarning, warning)
	end := time.Unix(int64(c.metric(h, `etcdpivot_certificate_expiry_timestamp_seconds{certificate="publisher"}`)), 0)
	equal(t, "time left", time.Until(end).Round(24*time.Hour), 29*24*time.Hour)

	c.publishWithCertificate(-time.Hour)
	c.eventually(func() error {
		if result := c.Etcdpivot(c.ctx, "certs", "status"); result.ExitCode != 1 || !strings.Contains(result.Stderr, "the publisher certificate expired") {
			return fmt.Errorf("certs status gives %+v", result)
		}
		return nil
	})

	t.Log("A read of the kubeconfig hangs, as on a dead NFS server.")
	c.must(errors.Join(syscall.Mkfifo(kubeconfig+".hung", 0o600), os.Rename(kubeconfig+".hung", kubeconfig)))
	c.finds(c.findings(c.Etcdpivot(c.ctx, "doctor", "-o", "json")), h.Name, "api", api.SeverityError, "did not finish")
	c.expect(c.Etcdpivot(c.ctx, "certs", "rotate"), 0)
	c.stop(h)
}
