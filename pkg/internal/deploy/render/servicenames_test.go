package render

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func TestTheServingCertificateNamesTheServiceAsFarAsTheRootAllows(t *testing.T) {
	short := []string{"db", "db.etcd", "db.etcd.svc", "cp-1.db.etcd", "cp-1.db.etcd.svc"}
	full := []string{"db.etcd.svc.cluster.local", "cp-1.db.etcd.svc.cluster.local"}
	for name, tc := range map[string]struct{ permitted, excluded, want []string }{
		"no constraints":    {want: slices.Concat(short, full)},
		"the hosts only":    {permitted: []string{"cp-1", "localhost", api.BootstrapName}},
		"the cluster's":     {permitted: []string{"cp-1", "localhost", api.BootstrapName, "cluster.local"}, want: full},
		"not the cluster's": {excluded: []string{"cluster.local"}, want: short},
	} {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			key, err := pki.NewKey()
			must(err)
			template := &x509.Certificate{
				Subject: pkix.Name{CommonName: "etcd-ca"}, IsCA: true, BasicConstraintsValid: true,
				NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
				PermittedDNSDomains: tc.permitted, ExcludedDNSDomains: tc.excluded,
			}
			der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
			must(err)
			root, err := x509.ParseCertificate(der)
			out := Out(t.TempDir())
			must(errors.Join(err, out.Admin().Root().Save(pki.Pair{Chain: []*x509.Certificate{root}, Key: key})))

			// The second render finds a certificate that is current but for these names.
			for _, publish := range []string{"", "publish: {name: db, namespace: etcd}"} {
				cfg, err := api.Read(strings.NewReader(oneNode+publish), "cluster.yaml", api.ForInstall)
				must(err)
				must(out.All(cfg))
			}
			host, err := out.Host("cp-1").Host().Load()
			must(err)
			_, err = pki.Verify(host.Chain, root, x509.ExtKeyUsageServerAuth)
			must(err)
			for _, name := range slices.Concat(short, full) {
				if named := host.Cert().VerifyHostname(name) == nil; named != slices.Contains(tc.want, name) {
					t.Errorf("valid for %s: %t", name, named)
				}
			}
		})
	}
}
