package bundle_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func TestTheCertificateHasTheExtraNamesThatTheRootPermits(t *testing.T) {
	cfg := api.Cluster{ClientPort: api.ClientPort{
		ExtraAddresses: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.100:2379"), netip.MustParseAddrPort("0.0.0.0:4001")},
		ExtraNames:     []string{"etcd_1.example.test", "*.wild.test", "192.0.2.7", "fd00::7"},
	}}
	cfg.Default()
	network := func(text string) *net.IPNet {
		_, n, err := net.ParseCIDR(text)
		must(t, err)
		return n
	}
	for name, tc := range map[string]struct {
		root    x509.Certificate
		without []string
	}{
		"no constraint":       {},
		"an excluded domain":  {x509.Certificate{ExcludedDNSDomains: []string{"example.test"}}, []string{"etcd_1.example.test"}},
		"an excluded network": {x509.Certificate{ExcludedIPRanges: []*net.IPNet{network("192.0.2.0/24")}}, []string{"192.0.2.7"}},
		"permitted networks": {
			x509.Certificate{PermittedIPRanges: []*net.IPNet{network("10.0.0.0/8"), network("127.0.0.0/8"), network("::1/128")}}, []string{"192.0.2.7", "fd00::7"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tc.root.Subject, tc.root.IsCA, tc.root.BasicConstraintsValid = pkix.Name{CommonName: "etcd-ca"}, true, true
			tc.root.NotBefore, tc.root.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
			key, err := pki.NewKey()
			must(t, err)
			der, err := x509.CreateCertificate(rand.Reader, &tc.root, &tc.root, key.Public(), key)
			must(t, err)
			cert, err := x509.ParseCertificate(der)
			must(t, err)
			dir, root := bundle.Dir(t.TempDir()), pki.Pair{Chain: []*x509.Certificate{cert}, Key: key}
			_, err = dir.Issuer().Ensure(root, pki.Issuer("prod", "cp-1", 1))
			must(t, errors.Join(err, dir.Root().Save(root)))

			// The second call finds a certificate that is current but for these names.
			must(t, errors.Join(dir.EnsureLeaves(address, year), dir.EnsureLeaves(address, year, bundle.ServerNames(&cfg)...)))
			if !dir.CanServeAt(address) {
				t.Fatal("the root does not vouch for the certificate")
			}
			without := append(tc.without, "0.0.0.0")
			for _, name := range []string{"10.0.0.100", "0.0.0.0", "etcd_1.example.test", "any.wild.test", "192.0.2.7", "fd00::7"} {
				if valid := load(t, dir.Host()).Cert().VerifyHostname(name) == nil; valid == slices.Contains(without, name) {
					t.Errorf("valid for %s: %t", name, valid)
				}
			}
		})
	}
}
