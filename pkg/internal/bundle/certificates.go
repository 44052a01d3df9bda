package bundle

import "github.com/etcdpivot/etcdpivot/pkg/internal/pki"

// Certificates describes those that the bundle should hold, the root first.
func (b *Bundle) Certificates() []pki.Summary {
	if b.HostName == "" {
		return b.AdminCertificates()
	}
	return []pki.Summary{
		summarize(pki.KindRoot, b.CAFile()), summarize(pki.KindIssuer, b.Issuer().Cert),
		summarize(pki.KindHost, b.Host().Cert), summarize(pki.KindAPIServer, b.APIServerClient().Cert),
	}
}

// AdminCertificates describes those of an admin bundle.
func (d Dir) AdminCertificates() []pki.Summary {
	return []pki.Summary{summarize(pki.KindRoot, d.CAFile()), summarize(pki.KindAdmin, d.Admin().Cert)}
}

func summarize(kind pki.Kind, path string) pki.Summary {
	cert, err := pki.ReadCert(path)
	if err == nil {
		return pki.Summarize(kind, cert)
	}
	s := pki.Summary{Kind: kind, Problem: err.Error(), Cure: kind.Cure()}
	if kind == pki.KindRoot || kind == pki.KindIssuer {
		s.Cure = "put the rendered bundle's copy back"
	}
	return s
}
