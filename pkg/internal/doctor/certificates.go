package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

func (h Host) checkCertificates(_ context.Context, f *findings) {
	b := h.Bundle
	root := checkRoot(f, b.Dir)
	if root == nil {
		return
	}
	const reissue = "write a new bundle with \"etcdpivot apply --reissue\", and install it"
	issuer := checkPair(f, b.Issuer(), root, f.fail, reissue)
	if issuer == nil {
		return
	}
	checkExpiry(f, pki.KindIssuer, issuer)
	// The agent issues these as it starts, so they are wrong only if it runs.
	report, cure := f.warn, "none is needed: the agent issues it again when it starts"
	if h.Agent != nil {
		report, cure = f.fail, "make the bundle writable for the agent, which issues it again"
	}
	checkPair(f, b.APIServerClient(), root, report, cure)
	host := checkPair(f, b.Host(), root, report, cure)
	if host != nil && h.address.IsValid() && host.VerifyHostname(h.address.String()) != nil {
		report(fmt.Sprintf("%s names %v, and not this host's %s", b.Host().Cert, host.IPAddresses, h.address), cure)
	}
	if len(*f) == 0 {
		f.ok("name %s; the host's runs until %s and renews itself, the issuer's until %s", h.address, day(host.NotAfter), day(issuer.NotAfter))
	}
}

func checkAdmin(b *bundle.Bundle) (f findings) {
	for _, job := range b.CronJobCertificate() {
		if job.Problem != "" {
			f.warn(job.Problem, job.Cure)
		}
	}
	cure := pki.KindAdmin.Cure()
	if root := checkRoot(&f, b.Dir); root != nil {
		if admin := checkPair(&f, b.Admin(), root, f.fail, cure); admin != nil {
			if checkExpiry(&f, pki.KindAdmin, admin); len(f) == 0 {
				f.ok("the administrator's runs until %s, the root until %s", day(admin.NotAfter), day(root.NotAfter))
			}
		}
	}
	return f
}

func checkRoot(f *findings, dir bundle.Dir) *x509.Certificate {
	root, err := pki.ReadCert(dir.CAFile())
	if err != nil {
		f.failWith(err.Error(), "copy it from the rendered bundle again")
		return nil
	}
	checkExpiry(f, pki.KindRoot, root)
	return root
}

func checkPair(f *findings, files pki.Files, root *x509.Certificate, report func(cause, cure string), cure string) *x509.Certificate {
	pair, err := files.Load()
	if err != nil {
		report(err.Error(), cure)
		return nil
	}
	if now := fault.Now(); now.Before(pair.Cert().NotBefore) {
		f.fail(fmt.Sprintf("%s is valid from %s, and this host's clock says %s", files.Cert, day(pair.Cert().NotBefore), day(now)), "set the clock")
		return nil
	}
	if _, err := pki.Verify(pair.Chain, root, x509.ExtKeyUsageAny); err != nil {
		report(fmt.Sprintf("%s: %v", files.Cert, err), cure)
		return nil
	}
	return pair.Cert()
}

func checkExpiry(f *findings, kind pki.Kind, cert *x509.Certificate) {
	if s := pki.Summarize(kind, cert); s.Problem != "" {
		f.warn(s.Problem, s.Cure)
	}
}

func day(t time.Time) string { return t.UTC().Format(time.DateOnly) }
