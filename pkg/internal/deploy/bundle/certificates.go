package bundle

import (
	"os"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// Certificates describes the certificates that the bundle should hold, the root first.
func (b *Bundle) Certificates() []pki.Summary {
	if b.HostName == "" {
		return append(b.AdminCertificates(), b.CronJobCertificate()...)
	}
	var all []pki.Summary
	for _, file := range b.HostCertificates() {
		all = append(all, summarize(file.Kind, file.Path))
	}
	return all
}

// CertificateFile is the path and kind of a certificate.
type CertificateFile struct {
	Kind pki.Kind
	Path string
}

// HostCertificates lists the certificate files of a host's bundle.
func (d Dir) HostCertificates() []CertificateFile {
	return []CertificateFile{
		{pki.KindRoot, d.CAFile()}, {pki.KindIssuer, d.Issuer().Cert}, {pki.KindHost, d.Host().Cert}, {pki.KindAPIServer, d.APIServerClient().Cert},
	}
}

// AdminCertificates describes the certificates of an admin bundle.
func (d Dir) AdminCertificates() []pki.Summary {
	return []pki.Summary{summarize(pki.KindRoot, d.CAFile()), summarize(pki.KindAdmin, d.Admin().Cert)}
}

// CronJobClient is the backup CronJob's certificate, in the admin bundle.
func (d Dir) CronJobClient() pki.Files {
	return pki.Files{Cert: d.Path(PrivateDir, "backup-client.crt"), Key: d.Path(PrivateDir, "backup-client.key")}
}

// CronJobCertificate describes that certificate, if the config has the job and this bundle was rendered with it.
func (b *Bundle) CronJobCertificate() []pki.Summary {
	path := b.CronJobClient().Cert
	if _, err := os.Stat(path); err == nil && b.Config().Backup.CronJob.Schedule != "" {
		return []pki.Summary{summarize(pki.KindCronJob, path)}
	}
	return nil
}

func summarize(kind pki.Kind, path string) pki.Summary {
	cert, err := pki.ReadCert(path)
	if err == nil {
		return pki.Summarize(kind, cert)
	}
	unreadable := kind.Problem()
	if kind == pki.KindRoot || kind == pki.KindIssuer {
		unreadable = problem.BundleDamaged
	}
	return pki.Summary{Kind: kind}.Having(unreadable.Of(err))
}
