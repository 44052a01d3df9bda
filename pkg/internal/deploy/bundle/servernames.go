package bundle

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// ServerNames lists the names that every member's certificate has besides its own: those of clientPort, and those under which
// pods reach it through the published Service. The wildcards cover each endpoint's record, whose hostname depends on the other members' names.
func ServerNames(cfg *api.Cluster) []string {
	p := cfg.Publish
	names := []string{p.Name}
	for _, suffix := range []string{"", ".svc", ".svc.cluster.local"} {
		name := p.Name + "." + p.Namespace + suffix
		names = append(names, name, "*."+name)
	}
	for _, at := range cfg.ClientPort.ExtraAddresses {
		if !at.Addr().IsUnspecified() {
			names = append(names, at.Addr().String())
		}
	}
	return append(names, cfg.ClientPort.ExtraNames...)
}

// permittedNames drops the names that the root's name constraints forbid, because one would invalidate the whole certificate.
func (d Dir) permittedNames(issuer pki.Pair, names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	root, err := pki.ReadCert(d.CAFile())
	if err != nil || len(root.PermittedDNSDomains)+len(root.ExcludedDNSDomains)+len(root.PermittedIPRanges)+len(root.ExcludedIPRanges) == 0 {
		return names, err
	}
	// Try each name against the verifier instead of copying its rules, which are subtle for wildcards.
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		trial, err := issuer.Issue(pki.Host(issuer.Host(), netip.Addr{}, time.Hour, name), nil)
		if err == nil {
			_, err = pki.Verify(trial.Chain, root, x509.ExtKeyUsageServerAuth)
		}
		return err != nil
	}), nil
}
