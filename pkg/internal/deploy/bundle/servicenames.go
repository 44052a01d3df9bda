package bundle

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// ServiceNames lists the DNS names under which pods reach a member through the published Service.
// The wildcards cover the record of each endpoint, whose hostname depends on the other members' names.
func ServiceNames(p api.Publish) []string {
	names := []string{p.Name}
	for _, suffix := range []string{"", ".svc", ".svc.cluster.local"} {
		name := p.Name + "." + p.Namespace + suffix
		names = append(names, name, "*."+name)
	}
	return names
}

// permittedNames drops the names that the root's name constraints forbid, because one would invalidate the whole certificate.
func (d Dir) permittedNames(issuer pki.Pair, names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	root, err := pki.ReadCert(d.CAFile())
	if err != nil || len(root.PermittedDNSDomains)+len(root.ExcludedDNSDomains) == 0 {
		return names, err
	}
	// Try each name against the verifier instead of copying its rules, which are subtle for wildcards.
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		trial, err := issuer.Issue(pki.Host(issuer.Cert().Subject.CommonName, netip.Addr{}, time.Hour, name), nil)
		if err == nil {
			_, err = pki.Verify(trial.Chain, root, x509.ExtKeyUsageServerAuth)
		}
		return err != nil
	}), nil
}
