package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

func Lasting(d time.Duration) func(*api.Cluster) {
	return func(cfg *api.Cluster) { cfg.Certificates.Lifetime = api.Duration(d) }
}

// heldKey names a certificate by its host and kind.
type heldKey struct{ host, kind string }

func (c *Cluster) HeldKeys() map[heldKey]string {
	c.T.Helper()
	var report struct {
		Hosts []struct {
			Name         string
			Certificates []struct{ Kind, Key string }
		}
	}
	c.Must(json.Unmarshal([]byte(c.Run("certs", "status", "-o", "json")), &report))
	keys := map[heldKey]string{}
	for _, h := range report.Hosts {
		for _, cert := range h.Certificates {
			keys[heldKey{h.Name, cert.Kind}] = cert.Key
		}
	}
	Equal(c.T, "certificates on the hosts", len(keys), 4*len(c.Nodes()))
	return keys
}

// ChangesKeys checks that do replaces the keys of exactly these kinds, on every node.
func (c *Cluster) ChangesKeys(do func(), kinds ...string) {
	c.T.Helper()
	before := c.HeldKeys()
	do()
	after := c.HeldKeys()
	for _, h := range c.Nodes() {
		var changed []string
		for _, kind := range []string{"root", "issuer", "host", "apiserver-client"} {
			if at := (heldKey{h.Name, kind}); before[at] != after[at] {
				changed = append(changed, kind)
			}
		}
		Equal(c.T, "new keys on "+h.Name, changed, kinds)
	}
}

// PublishWithCertificate turns publishing on, towards an API that is down, with a client certificate in a file of its own.
func (c *Cluster) PublishWithCertificate(left time.Duration) {
	c.T.Helper()
	dir := filepath.Dir(c.Config().Publish.Kubeconfig)
	public, key, err := ed25519.GenerateKey(rand.Reader)
	c.Must(err)
	template := &x509.Certificate{NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(left)}
	der, certErr := x509.CreateCertificate(rand.Reader, template, template, public, key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	pair := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...)
	c.Must(errors.Join(certErr, keyErr, os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "client.pem"), pair, 0o600),
		os.WriteFile(c.Config().Publish.Kubeconfig, []byte(`{apiVersion: v1, kind: Config, current-context: it,
contexts: [{name: it, context: {cluster: it, user: it}}], clusters: [{name: it, cluster: {server: "https://127.0.0.1:1"}}],
users: [{name: it, user: {client-certificate: client.pem, client-key: client.pem}}]}`), 0o600)))
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Publish.Enabled = new(true) }), 0)
}
