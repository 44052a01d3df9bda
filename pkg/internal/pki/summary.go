package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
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

// Cure says how a certificate of this kind is replaced.
func (k Kind) Cure() string {
	switch k {
	case KindRoot:
		return `run "etcdpivot certs rotate --root" with the admin bundle`
	case KindAdmin:
		return `run "etcdpivot certs rotate --admin"`
	case KindIssuer:
		return `run "etcdpivot certs rotate --issuers" with the admin bundle`
	case KindPublisher:
		return `replace the kubeconfig that the host publishes with, for instance by "kubeadm kubeconfig user"`
	case KindCronJob:
		return `run "etcdpivot render" again, and apply manifests/backup-secret.yaml`
	}
	return "start the host's agent, which issues it again, and keep its bundle writable"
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
	// Problem and Cure are set if it is unreadable, has expired, or expires soon and is not renewed automatically.
	Problem string `json:"problem,omitempty"`
	Cure    string `json:"cure,omitempty"`
}

// Summarize describes a certificate as of now.
func Summarize(kind Kind, cert *x509.Certificate) Summary {
	digest := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	s := Summary{Kind: kind, Key: hex.EncodeToString(digest[:6]), NotAfter: cert.NotAfter.UTC(), Expired: Expired(cert)}
	if kind == KindHost || kind == KindAPIServer {
		s.RenewsAt = RenewsAt(cert).UTC()
	}
	switch day := s.NotAfter.Format(time.DateOnly); {
	case s.Expired:
		s.Problem, s.Cure = fmt.Sprintf("the %s certificate expired on %s", kind, day), kind.Cure()
		if kind == KindIssuer {
			// No one can reach the host any more.
			s.Cure = `run "etcdpivot render" again, and install the host's bundle`
		}
	case s.RenewsAt.IsZero() && cert.NotAfter.Sub(fault.Now()) < kind.warnBefore():
		s.Problem, s.Cure = fmt.Sprintf("the %s certificate runs only until %s", kind, day), kind.Cure()
	}
	return s
}

// Warning joins the problem and its cure. It is empty if there is none.
func (s Summary) Warning() string {
	if s.Problem == "" {
		return ""
	}
	return s.Problem + "; " + s.Cure
}
