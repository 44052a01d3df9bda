package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// Kind is a certificate's place in a bundle.
type Kind string

// The kinds.
const (
	KindRoot      Kind = "root"
	KindAdmin     Kind = "admin"
	KindIssuer    Kind = "issuer"
	KindHost      Kind = "host"
	KindAPIServer Kind = "apiserver-client"
	// KindPublisher is the client certificate of the publisher's kubeconfig, which Kubernetes issued.
	KindPublisher Kind = "publisher"
	// KindCronJob is the backup CronJob's client certificate, in the admin bundle.
	KindCronJob Kind = "backup-cronjob"
)

// warnBefore is how long before expiry a warning is given for a certificate that is not renewed automatically.
func (k Kind) warnBefore() time.Duration {
	// These last only a year.
	if k == KindPublisher || k == KindCronJob {
		return 30 * 24 * time.Hour
	}
	return year
}

// Problem is the kind of problem that a certificate of this kind has when it must be replaced.
func (k Kind) Problem() *problem.Kind {
	switch k {
	case KindRoot:
		return problem.RootExpires
	case KindAdmin:
		return problem.AdminExpires
	case KindIssuer:
		return problem.IssuerExpires
	case KindPublisher:
		return problem.PublisherCertificateExpires
	case KindCronJob:
		return problem.CronJobCertificateExpires
	}
	return problem.LeafInvalid
}

// Summary describes a certificate for users.
type Summary struct {
	Kind Kind `json:"kind"`
	// Key is the start of the public key's SHA-256. A rotation changes it, and a renewal does not.
	Key      string    `json:"key,omitempty"`
	NotAfter time.Time `json:"notAfter,omitzero"`
	// RenewsAt is set for the certificates that a host renews itself.
	RenewsAt time.Time `json:"renewsAt,omitzero"`
	Expired  bool      `json:"expired"`
	// Code, Problem and Cure are set if it is unreadable, has expired, or expires soon and is not renewed automatically.
	Code    api.ProblemCode `json:"code,omitempty"`
	Problem string          `json:"problem,omitempty"`
	Cure    string          `json:"cure,omitempty"`
}

// Summarize describes a certificate as of now.
func Summarize(kind Kind, cert *x509.Certificate) Summary {
	digest := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	s := Summary{Kind: kind, Key: hex.EncodeToString(digest[:6]), NotAfter: cert.NotAfter.UTC(), Expired: Expired(cert)}
	if kind == KindHost || kind == KindAPIServer {
		s.RenewsAt = RenewsAt(cert).UTC()
	}
	switch day := s.NotAfter.Format(time.DateOnly); {
	case s.Expired && kind == KindIssuer:
		// No one can reach the host any more.
		return s.Having(problem.IssuerExpired.New("the %s certificate expired on %s", kind, day))
	case s.Expired:
		return s.Having(kind.Problem().New("the %s certificate expired on %s", kind, day))
	case s.RenewsAt.IsZero() && cert.NotAfter.Sub(fault.Now()) < kind.warnBefore():
		return s.Having(kind.Problem().New("the %s certificate runs only until %s", kind, day))
	}
	return s
}

// Having returns the summary with that problem.
func (s Summary) Having(p problem.Problem) Summary {
	s.Code, s.Problem, s.Cure = p.Kind.Code, p.Cause(), p.Cure()
	return s
}

// AsProblem returns the problem of a summary that has one.
func (s Summary) AsProblem() problem.Problem {
	return problem.Reported(api.Finding{Code: s.Code, Cause: s.Problem, Cure: s.Cure})
}

// Warning joins the problem and its cure. It is empty if there is none.
func (s Summary) Warning() string {
	if s.Problem == "" {
		return ""
	}
	return s.AsProblem().Error()
}
