package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/etcdpivot/etcdpivot/pkg/internal/fault"
)

// Credentials are what one process presents and trusts.
type Credentials struct {
	Cluster string `json:"cluster"`
	CA      string `json:"ca"`
	Own     Files  `json:"own"`
}

// base rereads the certificate at each handshake, so a renewal needs no restart.
func (c Credentials) base() (*tls.Config, error) {
	root, err := ReadCert(c.CA)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	pool.AddCert(root)
	load := func() (*tls.Certificate, error) {
		cert, err := tls.LoadX509KeyPair(c.Own.Cert, c.Own.Key)
		return &cert, err
	}
	if _, err := load(); err != nil {
		return nil, fmt.Errorf("reading %s and its key: %w", c.Own.Cert, err)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12, Time: fault.Now, RootCAs: pool, ClientCAs: pool,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return load() },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return load() },
	}, nil
}

// ClientTLS returns a config that accepts only a host of this cluster, and of those the ones that accept allows.
func (c Credentials) ClientTLS(accept func(Identity) error) (*tls.Config, error) {
	cfg, err := c.base()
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
		opts := x509.VerifyOptions{Roots: cfg.RootCAs, Intermediates: x509.NewCertPool(), CurrentTime: fault.Now()}
		for _, cert := range state.PeerCertificates[1:] {
			opts.Intermediates.AddCert(cert)
		}
		chains, err := state.PeerCertificates[0].Verify(opts)
		if err != nil {
			return fmt.Errorf("its certificate is not of this cluster: %w", err)
		}
		id, err := Identify(chains[0], c.Cluster)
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

// AnyHost accepts every host of the cluster.
func AnyHost(Identity) error { return nil }
