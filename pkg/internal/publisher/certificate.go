package publisher

import (
	"context"
	"crypto/x509"

	certutil "k8s.io/client-go/util/cert"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// Certificate returns the kubeconfig's client certificate, or nil if it has none. If a token is to take over, NotAfter is
// when publishing ends unless that is renewed.
func (a *Access) Certificate() *x509.Certificate {
	cert := a.clientCertificate()
	if token := tokenFor(a.tokens, cert); cert != nil && token.Expires.After(cert.NotAfter) {
		cert.NotAfter = token.Expires
	}
	return cert
}

// clientCertificate reads the certificate each time, because one in a file of its own can change without the kubeconfig.
func (a *Access) clientCertificate() *x509.Certificate {
	if a.certFile != "" {
		cert, _ := pki.ReadCert(a.certFile)
		return cert
	}
	if chain, err := certutil.ParseCertsPEM(a.certData); err == nil {
		return chain[0]
	}
	return nil
}

// Certificate is the client certificate that the last round saw, if any. It reads no file, and so cannot hang.
func (p *Publisher) Certificate() *x509.Certificate { return p.certificate.Load() }

// ReadCertificate returns the client certificate of the config's kubeconfig, if publishing is on and there is one.
func ReadCertificate(ctx context.Context, tokens TokenFile, cfg *api.Cluster) (*x509.Certificate, error) {
	if !cfg.Publish.On() {
		return nil, nil
	}
	var cert *x509.Certificate
	if err := abandonIfHung(ctx, cfg.Publish.Kubeconfig, func() error {
		// Only one host needs a kubeconfig, and the condition Published reports a bad one.
		if access, err := Connect(cfg.Publish.Kubeconfig, tokens, cfg); err == nil {
			cert = access.Certificate()
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return cert, nil
}
