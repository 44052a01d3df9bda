package pki

import (
	"crypto/x509"
	"net/netip"
	"strings"
	"testing"
)

func TestAnEndpointsNameDoesNotStandInForAHostsRole(t *testing.T) {
	issue := func(signer Pair, profile Profile) Pair {
		pair, err := signer.Issue(profile, nil)
		if err != nil {
			t.Fatal(err)
		}
		return pair
	}
	root, err := NewRoot("prod")
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(root.Cert())
	ours, theirs := issue(root, Issuer("prod", "cp-1", 0)), issue(root, Issuer("test", "cp-1", 0))
	host, unmarked := Host("cp-1", netip.Addr{}, LeafLifetime), Host("cp-1", netip.Addr{}, LeafLifetime)
	unmarked.template.Subject.Organization = nil
	for name, c := range map[string]struct {
		server           Pair
		dialled, refusal string
	}{
		"our host by any name":        {issue(ours, host), "etcd.svc", ""},
		"a stock member by its name":  {issue(root, unmarked), "cp-1", ""},
		"a stock member by another":   {issue(root, unmarked), "etcd.svc", "not etcd.svc"},
		"a host of another cluster":   {issue(theirs, host), "cp-1", "is for cluster"},
		"another leaf of our issuers": {issue(ours, unmarked), "cp-1", "not a host's"},
	} {
		err := Credentials{Cluster: "prod"}.verifyEndpoint(c.server.Chain, roots, c.dialled)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", name, err, c.refusal)
		}
	}
}
