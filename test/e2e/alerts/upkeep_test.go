//go:build heavy

package alerts

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

const oneDay = 24 * time.Hour

var upkeepIncidents = []incident{
	{
		name: "a host loses its issuer", alerts: []string{"EtcdpivotCertificateNotRenewed"}, nodes: 1, configure: []func(*api.Cluster){e2e.Lasting(20 * time.Second)},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			issuer := filepath.Join(c.Host("cp-1").Assets(), "private", "issuer.pem")
			return func() { c.Must(os.Rename(issuer, issuer+".away")) }, func() { c.Must(os.Rename(issuer+".away", issuer)) }
		},
	},
	{
		name: "the root ends in six months", alerts: []string{"EtcdpivotAuthorityExpiresSoon"},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { replaceRoot(c, rootLasting(c, 180*oneDay)...) }, func() { replaceRoot(c) }
		},
	},
	{
		name: "a root rotation is left unfinished", alerts: []string{"EtcdpivotRootRotationUnfinished"},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { c.Run("certs", "rotate", "--root", "--prepare") }, func() { replaceRoot(c) }
		},
	},
	{
		name: "a consumer keeps a revoked certificate", alerts: []string{"EtcdpivotCertificatesRefused"}, nodes: 1,
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			var consumer atomic.Pointer[http.Client]
			issue := func() { consumer.Store(c.HTTPSClient(c.Issue("cilium"))) }
			fault = func() {
				issue()
				repeatedly(c, func() {
					req, _ := http.NewRequestWithContext(c.Ctx, http.MethodGet, api.URL(c.Host("cp-1").Address(), 2379)+"/version", nil)
					if resp, err := consumer.Load().Do(req); err == nil {
						resp.Body.Close()
					}
				})
				c.Run("certs", "revoke", "cilium")
			}
			return fault, issue
		},
	},
	{
		name: "the kubeconfig ends in 29 days", alerts: []string{"EtcdpivotPublisherCertificateExpiresSoon"}, nodes: 1,
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { c.PublishWithCertificate(29 * oneDay) }, func() { c.PublishWithCertificate(365 * oneDay) }
		},
	},
	{
		name: "snapshots are too rare", alerts: []string{"EtcdpivotBackupTooOld"}, nodes: 1, configure: []func(*api.Cluster){e2e.Schedule("@every 3s")},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			return func() { c.Expect(c.Apply(e2e.Schedule("@every 48h")), 0) }, func() { c.Expect(c.Apply(e2e.Schedule("@every 3s")), 0) }
		},
	},
	{name: "the store is read-only", alerts: []string{"EtcdpivotBackupFailing"}, nodes: 1, configure: []func(*api.Cluster){e2e.Schedule("@every 3s")}, stage: readOnlyStore},
	{name: "the archive cannot be written", alerts: []string{"EtcdpivotArchiveBehind"}, nodes: 1, configure: []func(*api.Cluster){e2e.Archiving}, stage: readOnlyStore},
	{
		name: "a drill finds a damaged snapshot", alerts: []string{"EtcdpivotBackupFailing"}, nodes: 1,
		configure: []func(*api.Cluster){e2e.Schedule("@every 48h"), func(cfg *api.Cluster) { cfg.Backup.Drill.Schedule = "@every 3s" }},
		stage: func(c *e2e.Cluster) (fault, cure func()) {
			fault = func() {
				// No listing shows damage that keeps the file's size and time.
				c.InDir(c.LastBackup(), `time=$(stat -c %y "$0"); cp "$0" "$0.part"; printf damage | dd of="$0.part" bs=1 seek=8192 conv=notrunc; touch -d "$time" "$0.part"; mv "$0.part" "$0"`)
				c.Says("DrillFailed")
			}
			return fault, func() { c.Expect(c.On("cp-1", "snapshot", "save"), 0) }
		},
	},
}

func readOnlyStore(c *e2e.Cluster) (fault, cure func()) {
	store := c.Config().Backup.Store
	fault = func() {
		c.Until("a snapshot is saved", e2e.BackedUp)
		// A second mount on top works even while a file is open for writing, which a remount does not.
		c.InDir(store, `mount -t tmpfs -o ro none "$0"`)
		keepWriting(c)
	}
	return fault, func() { c.InDir(store, `umount -l "$0"`) }
}

// replaceRoot takes a rotation to its end.
func replaceRoot(c *e2e.Cluster, flags ...string) {
	c.T.Helper()
	c.Run(append([]string{"certs", "rotate", "--root", "--yes"}, flags...)...)
	c.Run("certs", "rotate", "--root", "--finish")
}

// rootLasting makes a CA, and returns the flags that rotate to it.
func rootLasting(c *e2e.Cluster, left time.Duration) (flags []string) {
	c.T.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.Must(err)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "etcd-ca"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-oneDay), NotAfter: time.Now().Add(left),
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	c.Must(errors.Join(certErr, keyErr))
	return []string{
		"--ca-cert", c.FileWith("ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		"--ca-key", c.FileWith("ca.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
}
