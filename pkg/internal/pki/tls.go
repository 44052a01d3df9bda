package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

// Credentials are what one process presents and trusts.
type Credentials struct {
	Cluster string `json:"cluster"`
	CA      string `json:"ca"`
	Own     Files  `json:"own"`
	// Issuer, if set, is the one that signs Own.
	Issuer Files `json:"issuer,omitzero"`
}

// present returns Own. If that has expired because the host's agent is stopped, it issues a temporary certificate in
// memory, so that a command works on such a host without changing a file.
func (c Credentials) present() (*tls.Certificate, error) {
	own, err := c.Own.read()
	if err != nil || c.Issuer == (Files{}) || !Expired(own.Leaf) {
		return &own, err
	}
	issuer, err := c.Issuer.Load()
	if err != nil {
		return nil, err
	}
	t := *own.Leaf
	t.SerialNumber = nil
	temporary, err := issuer.Issue(Profile{&t, lifetime(own.Leaf)}, nil)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: temporary.raw(), PrivateKey: temporary.Key}, nil
}

// base rereads the certificate at each handshake, so a renewal needs no restart.
func (c Credentials) base() (*tls.Config, *x509.Certificate, error) {
	root, err := ReadCert(c.CA)
	if err != nil {
		return nil, nil, err
	}
	pool := x509.NewCertPool()
	pool.AddCert(root)
	first, err := c.present()
	if err != nil {
		return nil, nil, fmt.Errorf("reading %s and its key: %w", c.Own.Cert, err)
	}
	var last atomic.Pointer[tls.Certificate]
	last.Store(first)
	// A file that is damaged or gone must not close a port that is open.
	current := func() (*tls.Certificate, error) {
		if own, err := c.present(); err == nil {
			last.Store(own)
		}
		return last.Load(), nil
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12, Time: fault.Now, RootCAs: pool, ClientCAs: pool,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current() },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return current() },
	}, root, nil
}

// ClientTLS returns a config that accepts only a host of this cluster for which accept returns nil.
func (c Credentials) ClientTLS(accept Check) (*tls.Config, error) {
	cfg, root, err := c.base()
	if err != nil {
		return nil, err
	}
	// A host writes its own addresses into its certificate, so they prove nothing, and it may be
	// reached by a DNS name or a VIP. VerifyConnection checks the chain and the issuer's name instead.
	cfg.InsecureSkipVerify = true
	cfg.VerifyConnection = func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) == 0 {
			return errors.New("the server presented no certificate")
		}
		chain, err := Verify(state.PeerCertificates, root, x509.ExtKeyUsageServerAuth)
		if err != nil {
			return fmt.Errorf("its certificate is not of this cluster: %w", err)
		}
		id, err := Identify(chain, c.Cluster)
		if err != nil {
			return err
		}
		if id.Role != RoleHost {
			return fmt.Errorf("the server presented a %s certificate, not a host's", id.Role)
		}
		return accept(id)
	}
	return cfg, nil
}
