package pki

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// IssuerRequest asks the root for a new issuer. It is a certificate for the new key, signed by the current issuer, with
// its chain, in DER. No private key is sent, and the name and generation come from a certificate that the root signed.
type IssuerRequest [][]byte

// RequestIssuer signs a request for key to become the next issuer.
func (p Pair) RequestIssuer(key crypto.Signer) (IssuerRequest, error) {
	// One hour would be enough, except that the administrator's clock may be ahead.
	signed, err := p.Issue(Client("next issuer", backdate+time.Hour), key)
	return signed.raw(), err
}

// Grant signs a host's request with the root. The generation stays the same, so the new issuer is revoked along with
// the old one, and a revoked host gains nothing from a rotation.
func (p Pair) Grant(request IssuerRequest, cluster, host string, access Access) (*x509.Certificate, error) {
	chain, err := x509.ParseCertificates(slices.Concat(request...))
	if err != nil || len(chain) == 0 {
		return nil, errors.Join(errors.New("the issuer request holds no readable certificate"), err)
	}
	if chain, err = Verify(chain, p.Cert(), x509.ExtKeyUsageClientAuth); err != nil {
		return nil, fmt.Errorf("the issuer request is not of this cluster: %w", err)
	}
	id, err := Identify(chain, cluster)
	if err != nil {
		return nil, err
	}
	if err := access.Check(id); err != nil {
		return nil, err
	}
	if id.Host != host {
		return nil, fmt.Errorf("the issuer request is not signed by the issuer of %s", host)
	}
	return p.sign(Issuer(cluster, host, id.IssuerGeneration), chain[0].PublicKey)
}

// Successor pairs the certificate from Grant with the requested key, after checking that they can replace the issuer.
func (p Pair) Successor(cert *x509.Certificate, key crypto.Signer, root *x509.Certificate) (Pair, error) {
	if want := Issuer(ClusterOf(p.Cert()), p.Host(), p.Generation()).template.Subject; cert.Subject.String() != want.String() {
		return Pair{}, fmt.Errorf("the new issuer is %q, not %q", cert.Subject, want)
	}
	next := Pair{Chain: []*x509.Certificate{cert}, Key: key}
	// A trial leaf proves the key, the root and the dates at once.
	trial, err := next.Issue(Client("trial", time.Hour), nil)
	if err == nil {
		_, err = Verify(trial.Chain, root, x509.ExtKeyUsageClientAuth)
	}
	if err != nil {
		return Pair{}, fmt.Errorf("the new issuer would not work: %w", err)
	}
	return next, nil
}

// Supersedes reports whether an issuer from a bundle should replace the installed one of the same host. A different key
// in the same generation means that the installed issuer was rotated, so it is kept until it expires.
func Supersedes(offered, present Pair) bool {
	if offered.Generation() != present.Generation() {
		return offered.Generation() > present.Generation()
	}
	incoming, installed := offered.Cert(), present.Cert()
	return incoming.NotAfter.After(installed.NotAfter) && (SameKey(incoming, installed) || Expired(installed))
}

// Recertify signs a host's issuer again with a new root, for the same name and key, so that its leaves verify under both roots.
// A token's issuer loses its terms, because a token from the old root must not enrol anyone under the new one.
func (p Pair) Recertify(issuer, former *x509.Certificate, cluster string, host state.Enrolment) (state.RecertifiedIssuer, error) {
	profile := Issuer(cluster, host.Name, IssuerGeneration(issuer))
	if host.Key != "" && issuer.Subject.CommonName == state.TokenIssuer {
		terms, _ := TokenTerms(issuer)
		profile = Token(cluster, state.Token{ID: terms.ID})
	} else if IssuerGeneration(issuer) < host.IssuerGeneration {
		return state.RecertifiedIssuer{}, fmt.Errorf("the issuer of %s has been revoked", host.Name)
	}
	if issuer.CheckSignatureFrom(former) != nil || issuer.Subject.String() != profile.template.Subject.String() {
		return state.RecertifiedIssuer{}, fmt.Errorf("%q is not the issuer of %s under the old root", issuer.Subject, host.Name)
	}
	profile.template.RawSubject, profile.template.SubjectKeyId = issuer.RawSubject, issuer.SubjectKeyId
	cert, err := p.sign(profile, issuer.PublicKey)
	if err != nil {
		return state.RecertifiedIssuer{}, err
	}
	return state.RecertifiedIssuer{Key: KeyOf(cert), Cert: cert.Raw}, nil
}
