package upkeep

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// leafOf reads kube-apiserver's certificate from a host's bundle.
func leafOf(c *e2e.Cluster, h *sandbox.Host) *x509.Certificate {
	c.T.Helper()
	data, err := os.ReadFile(filepath.Join(h.Assets(), "pki", "apiserver-client.crt"))
	c.Must(err)
	block, _ := pem.Decode(data)
	cert, err := x509.ParseCertificate(block.Bytes)
	c.Must(err)
	return cert
}

// outlive returns once the leaves that the nodes hold now have expired. Each node's two end within a second.
func outlive(c *e2e.Cluster) {
	c.T.Helper()
	var end time.Time
	for _, h := range c.Nodes() {
		if at := leafOf(c, h).NotAfter; at.After(end) {
			end = at
		}
	}
	select {
	case <-time.After(time.Until(end) + time.Second):
	case <-c.Ctx.Done():
		c.T.Fatalf("the leaves last until %s", end)
	}
}

func TestCertificatesRenewUnderKubeAPIServer(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{ClientAs: "cp-1", Configure: e2e.With(e2e.FoundOnNode, e2e.Lasting(12*time.Second))})
	c.Healthy()
	c.ChangesKeys(func() {
		c.Unnoticed(func() {
			for range 2 {
				outlive(c)
				// A restart would renew them too, so this comes first.
				c.Eventually(func() error { return c.Etcdpivot(c.Ctx, "certs", "status").Err() })
				c.RestartNodes()
			}
		})
	})
}

func TestCertificatesRotateUnderKubeAPIServer(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{ClientAs: "cp-1", Configure: e2e.FoundOnNode})
	c.Healthy()
	issued := c.T.TempDir()
	c.Expect(c.On("cp-2", "certs", "issue", "--name", "cilium", "--out", issued), 0, "apply --reissue cp-2")
	c.Unnoticed(func() {
		c.ChangesKeys(func() { c.Expect(c.On("cp-2", "certs", "rotate"), 0, "cp-1 has new leaves") }, "host", "apiserver-client")
		c.ChangesKeys(func() { c.Run("certs", "rotate", "--issuers") }, "issuer", "host", "apiserver-client")
		c.Run("certs", "rotate", "--admin")
		c.ChangesKeys(c.RestartNodes)
	})
	c.Opens("a consumer under the former issuer", e2e.TLSConfig(t, filepath.Join(issued, "tls.crt"), filepath.Join(issued, "tls.key")), 2379)
}

func TestCertificatesExpireWhileEveryHostIsOff(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", Configure: e2e.FoundOnNode})
	c.Healthy()
	c.Seed()
	const lifetime = 10 * time.Second
	c.Must(c.Apply(e2e.Lasting(lifetime)).Err())
	for _, h := range c.Nodes() {
		c.Eventually(func() error {
			if left := time.Until(leafOf(c, h).NotAfter); left > lifetime {
				return fmt.Errorf("the leaves of %s still have %s", h.Name, left)
			}
			return nil
		})
	}
	for _, h := range append(c.Nodes(), c.Client()) {
		c.Must(h.Kill())
	}
	outlive(c)
	c.Expect(c.On("cp-3", "certs", "status", "--local"), 1, "the host certificate expired", "the apiserver-client certificate expired")

	c.Must(errors.Join(c.Client().Start(), c.Host("cp-1").Start(), c.Host("cp-2").Start()))
	c.Leader()
	// No agent has renewed this bundle.
	c.Expect(c.On("cp-3", "status"), 0, "cp-1", "leader")
	c.Must(c.Host("cp-3").Start())
	c.Healthy()
	c.HoldsSeed(c.Nodes()...)
	c.HasOnlyItsNodes()
}

func TestCertificatesOfIssuersTakeTheAdminBundle(t *testing.T) {
	c := e2e.Installed(t)
	c.ChangesKeys(func() {
		c.Expect(c.On("cp-1", "certs", "rotate", "--issuers"), 3, "admin bundle")
		file := filepath.Join(c.Host("cp-1").Assets(), "private", "host.pem")
		client := c.HTTPSClient(e2e.TLSConfig(t, file, file))
		for _, path := range []string{"/v1/offer-issuer", "/v1/accept-issuer"} {
			req, _ := http.NewRequestWithContext(c.Ctx, http.MethodPost, api.URL(c.Host("cp-2").Address(), 2382)+path, nil)
			resp, err := client.Do(req)
			c.Must(err)
			resp.Body.Close()
			e2e.Equal(t, "a host's call to "+path, resp.StatusCode, http.StatusForbidden)
		}
	})
}

func TestCertificatesSurviveACrashInARotation(t *testing.T) {
	c := e2e.Installed(t)
	h, k := c.Host("cp-2"), c.Crashing()
	c.Stop(h)
	k.Start(h)
	for _, point := range []string{"before-issuer", "after-issuer", "swap-keys"} {
		c.Healthy()
		k.Arm(point)
		c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate", "--issuers"), 1, "cp-1 has", "cp-3 has", "cp-2: ", "run this again")
		c.Exits(h.Name, 137)
		pair := filepath.Join(h.Assets(), "pki", "apiserver-client")
		k.Start(h)
		c.Healthy()
		c.Opens("kube-apiserver after a crash at "+point, e2e.TLSConfig(t, pair+".crt", pair+".key"), 2379)
	}
	c.ChangesKeys(func() { c.Run("certs", "rotate", "--issuers") }, "issuer", "host", "apiserver-client")
}

func TestCertificatesUnderAnExistingRSARoot(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, ClientAs: "cp-1", HoldAt: api.StageStartBootstrap})
	// It is as kubeadm makes one, and near its end.
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	c.Must(err)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "etcd-ca"}, DNSNames: []string{"etcd-ca"}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:  x509.KeyUsageKeyEncipherment | x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		NotBefore: time.Now().AddDate(-9, 0, 0), NotAfter: time.Now().AddDate(0, 6, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
	c.Must(err)
	out, config := filepath.Dir(c.Admin()), filepath.Join(t.TempDir(), "cluster.yaml")
	c.Must(errors.Join(os.Rename(filepath.Join(c.Admin(), "cluster.yaml"), config), os.RemoveAll(out)))
	for name, block := range map[string]*pem.Block{
		"pki/ca.crt":     {Type: "CERTIFICATE", Bytes: der},
		"private/ca.key": {Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)},
	} {
		path := filepath.Join(c.Admin(), name)
		c.Must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, pem.EncodeToMemory(block), 0o600)))
	}
	const warning = "the root certificate runs only until"
	c.Expect(c.Etcdpivot(c.Ctx, "render", "--config", config, "--out", out), 0, "Warning: "+warning)

	c.Must(c.Resume(c.Ctx))
	c.Healthy()
	c.ChangesKeys(func() { c.Run("certs", "rotate", "--issuers") }, "issuer", "host", "apiserver-client")
	c.HasOnlyItsNodes()
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 0, "Warning: "+warning, "cp-3: "+warning)
	c.Expect(c.On("cp-1", "certs", "status"), 0, "(bundle): "+warning, "cp-3: "+warning)
	if doctor := c.Etcdpivot(c.Ctx, "doctor").Stdout; !e2e.ContainsAll(doctor, warning) {
		t.Errorf("doctor does not warn:\n%s", doctor)
	}

	other := &x509.Certificate{Subject: pkix.Name{CommonName: "other"}, NotBefore: ca.NotBefore, NotAfter: ca.NotAfter}
	der, err = x509.CreateCertificate(rand.Reader, other, ca, key.Public(), key)
	c.Must(err)
	c.Opens("another certificate of that CA", e2e.Presenting(&tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}), 2379)
}

func TestThePublishersCertificateIsWatchedLikeOurOwn(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	c.Healthy()
	h, kubeconfig := c.Host("cp-1"), c.Config().Publish.Kubeconfig
	const warning = "the publisher certificate runs only until"
	c.PublishWithCertificate(29 * 24 * time.Hour)
	c.Says(warning)
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "status"), 0, "cp-1: "+warning, "kubeconfig")
	c.Expect(c.On(h.Name, "certs", "status", "--local"), 0, warning)
	c.Finds(c.Findings(c.Etcdpivot(c.Ctx, "doctor", "-o", "json")), h.Name, "api", api.SeverityWarning, warning)
	end := time.Unix(int64(c.Metric(h, `etcdpivot_certificate_expiry_timestamp_seconds{certificate="publisher"}`)), 0)
	e2e.Equal(t, "time left", time.Until(end).Round(24*time.Hour), 29*24*time.Hour)

	c.PublishWithCertificate(-time.Hour)
	c.Eventually(func() error {
		if result := c.Etcdpivot(c.Ctx, "certs", "status"); result.ExitCode != 1 || !strings.Contains(result.Stderr, "the publisher certificate expired") {
			return fmt.Errorf("certs status gives %+v", result)
		}
		return nil
	})

	t.Log("A read of the kubeconfig hangs, as on a dead NFS server.")
	c.Must(errors.Join(syscall.Mkfifo(kubeconfig+".hung", 0o600), os.Rename(kubeconfig+".hung", kubeconfig)))
	c.Finds(c.Findings(c.Etcdpivot(c.Ctx, "doctor", "-o", "json")), h.Name, "api", api.SeverityError, "did not finish")
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate"), 0)
	c.Stop(h)
}
