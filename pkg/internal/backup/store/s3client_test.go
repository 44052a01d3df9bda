package store

import (
	"crypto/x509"
	"testing"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/backuptest"
)

func TestWithoutSystemRootsTheBuiltInOnesAreTrusted(t *testing.T) {
	t.Setenv("AWS_CA_BUNDLE", "")
	t.Setenv("SSL_CERT_FILE", backuptest.WriteFile(t, "none.pem", nil))
	t.Setenv("SSL_CERT_DIR", t.TempDir())
	roots, err := trustedRoots(api.S3{})
	must(t, err)
	for root := range bundle.Roots() {
		cert, err := x509.ParseCertificate(root.Certificate)
		must(t, err)
		if _, err := cert.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: cert.NotBefore}); err == nil {
			return
		}
	}
	t.Error("no public root is trusted")
}
