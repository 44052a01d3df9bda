package pki

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// IssuerRequest asks the root for a new issuer. It is a certificate for the new key from the present issuer,
// with its chain, in DER. So no private key travels, and the name and generation are the root's own words.
type IssuerRequest [][]byte

// RequestIssuer vouches for key as the issuer's successor.
func (p Pair) RequestIssuer(key crypto.Signer) (IssuerRequest, error) {
	// An hour would do, but for the administrator's clock, which may be ahead.
	signed, err := p.Issue(Client("next issuer", backdate+time.Hour), key)
	return signed.raw(), err
}

// Grant has the root sign the key that a host offers. The generation stays, so the new issuer
// is revoked along with the old, and a revoked host gains nothing by it.
func (p Pair) Grant(request IssuerRequest, cluster, host string) (*x509.Certificate, error) {
	chain, err := x509.ParseCertificates(slices.Concat(request...))
	if err != nil || len(chain) == 0 {
		return nil, errors.Join(errors.New("the offer holds no readable certificate"), err)
	}
	if chain, err = Verify(chain, p.Cert(), x509.ExtKeyUsageClientAuth); err != nil {
		return nil, fmt.Errorf("the offer is not of this cluster: %w", err)
	}
	id, err := Identify(chain, cluster)
	if err != nil {
		return nil, err
	}
	if id.Host != host {
		return nil, fmt.Errorf("the offer is not signed by the issuer of %s", host)
	}
	return p.sign(Issuer(cluster, host, id.IssuerGeneration), chain[0].PublicKey)
}

// Successor joins what Grant returned to the offered key, if it can take the issuer's place.
func (p Pair) Successor(cert *x509.Certificate, key crypto.Signer, root *x509.Certificate) (Pair, error) {
	if cert.Subject.String() != p.Cert().Subject.String() {
		return Pair{}, fmt.Errorf("the new issuer is %q, not %q", cert.Subject, p.Cert().Subject)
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

// Supersedes reports whether an issuer from a bundle should replace the installed one of the same host.
// Within a generation another key means that the installed one was rotated, which only its expiry may undo.
func Supersedes(offered, installed *x509.Certificate) bool {
	if IssuerGeneration(offered) != IssuerGeneration(installed) {
		return IssuerGeneration(offered) > IssuerGeneration(installed)
	}
	return offered.NotAfter.After(installed.NotAfter) && (SameKey(offered, installed) || Expired(installed))
}
