package pki_test

import (
	"bytes"
	"crypto/x509"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func TestEnsureRenewsWhenDueAndKeepsTheKey(t *testing.T) {
	const day = 24 * time.Hour
	for _, tc := range []struct {
		name, address          string
		after                  time.Duration
		renewedIssuer, renewed bool
	}{
		{"over a third of its lifetime left", "10.0.0.11", 240 * day, false, false},
		{"under a third left", "10.0.0.11", 250 * day, false, true},
		{"expired while switched off", "10.0.0.11", 800 * day, false, true},
		{"new address", "fd00::11", 0, false, true},
		{"renewed issuer", "10.0.0.11", day, true, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				root, dir := must(pki.NewRoot("prod")), t.TempDir()
				issuer := issue(root, pki.Issuer("prod", "CP-1", 1))
				files := pki.Files{Cert: filepath.Join(dir, "host.crt"), Key: filepath.Join(dir, "host.key")}
				old := must(files.Ensure(issuer, pki.Host("CP-1", netip.MustParseAddr("10.0.0.11"), pki.LeafLifetime)))
				key := must(os.ReadFile(files.Key))

				time.Sleep(tc.after)
				if tc.renewedIssuer {
					issuer = must(root.Issue(pki.Issuer("prod", "CP-1", 1), issuer.Key))
				}
				must(files.Ensure(issuer, pki.Host("CP-1", netip.MustParseAddr(tc.address), pki.LeafLifetime)))

				now := must(files.Load())
				if renewed := !now.Cert().Equal(old.Cert()); renewed != tc.renewed {
					t.Errorf("renewed: %t", renewed)
				}
				if !bytes.Equal(must(os.ReadFile(files.Key)), key) || must(os.Stat(files.Key)).Mode() != 0o600 {
					t.Error("the key has changed, or is not secret")
				}
				// A peer whose clock is behind, and that trusts the root alone, accepts it under each name.
				opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: time.Now().Add(-10 * time.Minute)}
				opts.Roots.AddCert(root.Cert())
				opts.Intermediates.AddCert(now.Chain[1])
				for _, opts.DNSName = range []string{tc.address, "cp-1", "127.0.0.1", "localhost"} {
					if _, err := now.Cert().Verify(opts); err != nil {
						t.Error(err)
					}
				}
			})
		})
	}
}
