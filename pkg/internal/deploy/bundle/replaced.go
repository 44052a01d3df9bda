package bundle

import (
	"cmp"
	"crypto/x509"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// replacedFile holds the credentials that a host has replaced or been told of, until its cluster state lists them.
func (d Dir) replacedFile() state.File[[]state.Retirement] {
	return state.File[[]state.Retirement](d.Path(StateDir, "replaced.json"))
}

// NoteReplaced adds to that file.
func (d Dir) NoteReplaced(replaced ...state.Retirement) error {
	return d.locked(func() error { return d.noteReplaced(replaced...) })
}

func (d Dir) noteReplaced(replaced ...state.Retirement) error {
	noted, err := d.replacedFile().ReadOrZero()
	if err != nil {
		return err
	}
	return d.replacedFile().Write(append(noted, replaced...))
}

// Replaced returns the entries that the state lacks, and forgets the others. An entry is written before its key is replaced,
// so one whose key the bundle still uses is left out.
func (d Dir) Replaced(s state.ClusterState) (replaced []state.Retirement) {
	_ = d.locked(func() error {
		noted, err := d.replacedFile().ReadOrZero()
		replaced = slices.DeleteFunc(slices.Clone(noted), s.Knows)
		if len(replaced) == len(noted) {
			return err
		}
		return d.replacedFile().Write(replaced)
	})
	if len(replaced) == 0 {
		return nil
	}
	for _, files := range []pki.Files{d.Issuer(), d.Host(), d.APIServerClientOriginal()} {
		chain, _ := pki.ReadCerts(files.Cert)
		// A leaf has its issuer's certificate behind it, and depends on that until it is issued again.
		for _, cert := range chain {
			replaced = slices.DeleteFunc(replaced, func(r state.Retirement) bool { return r.Key == pki.KeyOf(cert) && r.Host == d.hostName() })
		}
	}
	return replaced
}

func (d Dir) hostName() string {
	if issuer, err := pki.ReadIssuer(d.Issuer().Cert); err == nil {
		return issuer.Host()
	}
	return ""
}

// IssuerRetirement describes the bundle's present issuer, with the consumers' certificates that the bundle knows to depend on it.
func (d Dir) IssuerRetirement() (state.Retirement, error) {
	issuer, err := pki.ReadIssuer(d.Issuer().Cert)
	if err != nil {
		return state.Retirement{}, err
	}
	r := RetirementOf(state.CredentialIssuer, issuer.Host(), issuer.Cert())
	r.Token, _ = pki.TokenTerms(issuer.Cert())
	seen, _ := d.SightingsFile().ReadOrZero()
	for _, s := range slices.Concat(d.IssuedSightings(), seen) {
		// The previous release did not record which of a host's issuers signed a certificate.
		s.IssuerKey = cmp.Or(s.IssuerKey, r.Key)
		if r.Covers(s.Certificate) && fault.Now().Before(s.NotAfter) {
			r.Consumers = append(r.Consumers, s.Certificate)
		}
	}
	return r, nil
}

// RetirementOf describes a certificate that is being replaced. The administrator's has no host.
func RetirementOf(kind state.CredentialKind, host string, cert *x509.Certificate) state.Retirement {
	return state.Retirement{Credential: state.Credential{Kind: kind, Host: host, Key: pki.KeyOf(cert)}, NotAfter: cert.NotAfter.UTC()}
}

// leafRetirements describes the host's present leaves.
func (d Dir) leafRetirements() (leaves []state.Retirement) {
	for _, files := range []pki.Files{d.Host(), d.APIServerClientOriginal()} {
		if cert, err := pki.ReadCert(files.Cert); err == nil {
			leaves = append(leaves, RetirementOf(state.CredentialLeaf, d.hostName(), cert))
		}
	}
	return leaves
}
