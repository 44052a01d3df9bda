package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

// EndpointTLS returns a config for an etcd that a user has named, which may be a stock one. It accepts a host of this
// cluster, as ClientTLS does, or else an ordinary certificate for that host name. CA may hold several roots, and Own may be empty.
func (c Credentials) EndpointTLS(host string) (*tls.Config, error) {
	bundle, err := os.ReadFile(c.CA)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("%s holds no certificate", c.CA)
	}
	// VerifyConnection does all the checking, since a host's certificate need not have the name that was dialled.
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: host, InsecureSkipVerify: true}
	if c.Own != (Files{}) {
		if _, err := c.present(); err != nil {
			return nil, fmt.Errorf("reading %s and its key: %w", c.Own.Cert, err)
		}
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.present() }
	}
	cfg.VerifyConnection = func(state tls.ConnectionState) error { return c.verifyEndpoint(state.PeerCertificates, roots, host) }
	return cfg, nil
}

func (c Credentials) verifyEndpoint(presented []*x509.Certificate, roots *x509.CertPool, host string) error {
	if len(presented) == 0 {
		return errors.New("the server presented no certificate")
	}
	opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), CurrentTime: fault.Now()}
	for _, cert := range presented[1:] {
		opts.Intermediates.AddCert(cert)
	}
	chains, err := presented[0].Verify(opts)
	if err != nil {
		return err
	}
	switch id, err := Identify(chains[0], c.Cluster); {
	case err != nil:
		return err
	case id.Role == RoleHost:
		return nil
	case id.Host != "":
		// A host's issuer can write any name into a leaf.
		return fmt.Errorf("the server presented a %s certificate, not a host's", id.Role)
	}
	return presented[0].VerifyHostname(host)
}
