package doctor

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

func (h Host) checkCertificates(_ context.Context, f *findings) {
	b := h.Bundle
	root := checkRoot(f, b.Dir)
	if root == nil {
		return
	}

	issuer := checkPair(f, b.Issuer(), root, f.fail, problem.IssuerInvalid)
	if issuer == nil {
		return
	}
	checkExpiry(f, pki.KindIssuer, issuer)
	// The agent issues these as it starts, so they are wrong only if it runs.
	report := f.warn
	if h.Agent != nil {
		report = f.fail
	}
	checkPair(f, b.APIServerClient(), root, report, problem.LeafInvalid)
	host := checkPair(f, b.Host(), root, report, problem.LeafInvalid)
	if host != nil && h.address.IsValid() && host.VerifyHostname(h.address.String()) != nil {
		report(problem.LeafInvalid.New("%s names %v, and not this host's %s", b.Host().Cert, host.IPAddresses, h.address))
	}
	if len(*f) == 0 {
		f.ok("name %s; the host's runs until %s and renews itself, the issuer's until %s", h.address, day(host.NotAfter), day(issuer.NotAfter))
	}
}

func checkAdmin(b *bundle.Bundle) (f findings) {
	for _, job := range b.CronJobCertificate() {
		if job.Problem != "" {
			f.warn(job.AsProblem())
		}
	}
	if root := checkRoot(&f, b.Dir); root != nil {
		if admin := checkPair(&f, b.Admin(), root, f.fail, problem.AdminExpires); admin != nil {
			checkExpiry(&f, pki.KindAdmin, admin)
			if len(f) == 0 {
				f.ok("the administrator's runs until %s, the root until %s", day(admin.NotAfter), day(root.NotAfter))
			}
		}
	}
	return f
}

func checkRoot(f *findings, dir bundle.Dir) *x509.Certificate {
	root, err := pki.ReadCert(dir.CAFile())
	if err != nil {
		f.fail(problem.BundleDamaged.Of(err))
		return nil
	}
	checkExpiry(f, pki.KindRoot, root)
	return root
}

func checkPair(f *findings, files pki.Files, root *x509.Certificate, report func(problem.Problem), invalid *problem.Kind) *x509.Certificate {
	pair, err := files.Load()
	if err != nil {
		report(invalid.Of(err))
		return nil
	}
	if now := fault.Now(); now.Before(pair.Cert().NotBefore) {
		f.fail(problem.ClockWrong.New("%s is valid from %s, and this host's clock says %s", files.Cert, day(pair.Cert().NotBefore), day(now)))
		return nil
	}
	if _, err := pki.Verify(pair.Chain, root, x509.ExtKeyUsageAny); err != nil {
		report(invalid.New("%s: %w", files.Cert, err))
		return nil
	}
	return pair.Cert()
}

func checkExpiry(f *findings, kind pki.Kind, cert *x509.Certificate) {
	if s := pki.Summarize(kind, cert); s.Problem != "" {
		f.warn(s.AsProblem())
	}
}

func day(t time.Time) string { return t.UTC().Format(time.DateOnly) }
