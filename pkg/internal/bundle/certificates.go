package bundle

import "github.com/etcdpivot/etcdpivot/pkg/internal/pki"

// Certificates describes those that the bundle should hold, the root first.
func (b *Bundle) Certificates() []pki.Summary {
	if b.HostName == "" {
		return b.AdminCertificates()
	}
	var all []pki.Summary
	for _, file := range b.HostCertificates() {
		all = append(all, summarize(file.Kind, file.Path))
	}
	return all
}

// CertificateFile is where a certificate of some kind lies.
type CertificateFile struct {
	Kind pki.Kind
	Path string
}

// HostCertificates lists those of a host's bundle.
func (d Dir) HostCertificates() []CertificateFile {
	return []CertificateFile{
		{pki.KindRoot, d.CAFile()}, {pki.KindIssuer, d.Issuer().Cert}, {pki.KindHost, d.Host().Cert}, {pki.KindAPIServer, d.APIServerClient().Cert},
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
