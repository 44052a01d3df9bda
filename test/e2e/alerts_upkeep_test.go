//go:build alerts

package e2e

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
)

const oneDay = 24 * time.Hour

var upkeepIncidents = []incident{
	{
		name: "a host loses its issuer", alerts: []string{"EtcdpivotCertificateNotRenewed"}, nodes: 1, configure: []func(*api.Cluster){lasting(20 * time.Second)},
		stage: func(c *cluster) (fault, cure func()) {
			issuer := filepath.Join(c.Host("cp-1").Assets(), "private", "issuer.pem")
			return func() { c.must(os.Rename(issuer, issuer+".away")) }, func() { c.must(os.Rename(issuer+".away", issuer)) }
		},
	},
	{
		name: "the root ends in six months", alerts: []string{"EtcdpivotAuthorityExpiresSoon"},
		stage: func(c *cluster) (fault, cure func()) {
			return func() { c.replaceRoot(c.rootLasting(180 * oneDay)...) }, func() { c.replaceRoot() }
		},
	},
	{
		name: "a root rotation is left unfinished", alerts: []string{"EtcdpivotRootRotationUnfinished"},
		stage: func(c *cluster) (fault, cure func()) {
			return func() { c.run("certs", "rotate", "--root", "--prepare") }, func() { c.replaceRoot() }
		},
	},
	{
		name: "a consumer keeps a revoked certificate", alerts: []string{"EtcdpivotCertificatesRefused"}, nodes: 1,
		stage: func(c *cluster) (fault, cure func()) {
			var consumer atomic.Pointer[http.Client]
			issue := func() { consumer.Store(c.httpsClient(c.issue("cilium"))) }
			fault = func() {
				issue()
				c.repeatedly(func() {
					req, _ := http.NewRequestWithContext(c.ctx, http.MethodGet, api.URL(c.Host("cp-1").Address(), 2379)+"/version", nil)
					if resp, err := consumer.Load().Do(req); err == nil {
						resp.Body.Close()
					}
				})
				c.run("certs", "revoke", "cilium")
			}
			return fault, issue
		},
	},
	{
		name: "the kubeconfig ends in 29 days", alerts: []string{"EtcdpivotPublisherCertificateExpiresSoon"}, nodes: 1,
		stage: func(c *cluster) (fault, cure func()) {
			return func() { c.publishWithCertificate(29 * oneDay) }, func() { c.publishWithCertificate(365 * oneDay) }
		},
	},
	{
		name: "snapshots are too rare", alerts: []string{"EtcdpivotBackupTooOld"}, nodes: 1, configure: []func(*api.Cluster){schedule("@every 3s")},
		stage: func(c *cluster) (fault, cure func()) {
			return func() { c.expect(c.apply(schedule("@every 48h")), 0) }, func() { c.expect(c.apply(schedule("@every 3s")), 0) }
		},
	},
	{name: "the store is read-only", alerts: []string{"EtcdpivotBackupFailing"}, nodes: 1, configure: []func(*api.Cluster){schedule("@every 3s")}, stage: readOnlyStore},
	{name: "the archive cannot be written", alerts: []string{"EtcdpivotArchiveBehind"}, nodes: 1, configure: []func(*api.Cluster){archiving}, stage: readOnlyStore},
	{
		name: "a drill finds a damaged snapshot", alerts: []string{"EtcdpivotBackupFailing"}, nodes: 1,
		configure: []func(*api.Cluster){schedule("@every 48h"), func(cfg *api.Cluster) { cfg.Backup.Drill.Schedule = "@every 3s" }},
		stage: func(c *cluster) (fault, cure func()) {
			fault = func() {
				// No listing shows damage that keeps the file's size and time.
				c.inDir(c.lastBackup(), `time=$(stat -c %y "$0"); cp "$0" "$0.part"; printf damage | dd of="$0.part" bs=1 seek=8192 conv=notrunc; touch -d "$time" "$0.part"; mv "$0.part" "$0"`)
				c.says("DrillFailed")
			}
			return fault, func() { c.expect(c.on("cp-1", "snapshot", "save"), 0) }
		},
	},
}

func readOnlyStore(c *cluster) (fault, cure func()) {
	store := c.Config().Backup.Store
	fault = func() {
		c.until("a snapshot is saved", backedUp)
		// A second mount on top works even while a file is open for writing, which a remount does not.
		c.inDir(store, `mount -t tmpfs -o ro none "$0"`)
		c.keepWriting()
	}
	return fault, func() { c.inDir(store, `umount -l "$0"`) }
}

// replaceRoot takes a rotation to its end.
func (c *cluster) replaceRoot(flags ...string) {
	c.t.Helper()
	c.run(append([]string{"certs", "rotate", "--root", "--yes"}, flags...)...)
	c.run("certs", "rotate", "--root", "--finish")
}

// rootLasting makes a CA, and returns the flags that rotate to it.
func (c *cluster) rootLasting(left time.Duration) (flags []string) {
	c.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.must(err)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "etcd-ca"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-oneDay), NotAfter: time.Now().Add(left),
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	c.must(errors.Join(certErr, keyErr))
	return []string{
		"--ca-cert", c.fileWith("ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		"--ca-key", c.fileWith("ca.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
}
