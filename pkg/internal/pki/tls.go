package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Credentials are what one process presents and trusts.
type Credentials struct {
	Cluster string `json:"cluster"`
	CA      string `json:"ca"`
	// BothRoots is a file that exists while the root is being replaced, and then counts instead of CA.
	BothRoots string `json:"bothRoots,omitempty"`
	Own       Files  `json:"own"`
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

// RootsFile is the file of the roots that are accepted now.
func (c Credentials) RootsFile() string {
	if _, err := os.Stat(c.BothRoots); err == nil {
		return c.BothRoots
	}
	return c.CA
}

// Roots returns those that are accepted now, the newer last. Only the first certificate in CA counts, and none above it.
func (c Credentials) Roots() ([]*x509.Certificate, error) {
	if both, err := ReadCerts(c.BothRoots); err == nil {
		return both, nil
	}
	root, err := ReadCert(c.CA)
	if err != nil {
		return nil, err
	}
	return []*x509.Certificate{root}, nil
}

// Fingerprints names certificates.
func Fingerprints(certs []*x509.Certificate) (names []string) {
	for _, cert := range certs {
		names = append(names, state.Fingerprint(cert.Raw))
	}
	return names
}

// reread returns a function that calls read anew, and falls back on its last good result. A file that is damaged or gone must not close a port that is open.
func reread[T any](read func() (T, error)) (func() T, error) {
	first, err := read()
	var last atomic.Pointer[T]
	last.Store(&first)
	return func() T {
		if current, err := read(); err == nil {
			last.Store(&current)
		}
		return *last.Load()
	}, err
}

// identifier verifies the chain that the other end has presented.
type identifier func(presented []*x509.Certificate, usage x509.ExtKeyUsage) (Identity, error)

// base rereads the files at each handshake, so that neither a renewal nor a new root needs a restart.
func (c Credentials) base() (*tls.Config, identifier, error) {
	roots, err := reread(c.Roots)
	if err != nil {
		return nil, nil, err
	}
	own, err := reread(c.present)
	if err != nil {
		return nil, nil, fmt.Errorf("reading %s and its key: %w", c.Own.Cert, err)
	}
	identify := func(presented []*x509.Certificate, usage x509.ExtKeyUsage) (Identity, error) {
		err := errors.New("there is none")
		for _, root := range slices.Backward(roots()) {
			var chain []*x509.Certificate
			if len(presented) == 0 {
				break
			} else if chain, err = Verify(presented, root, usage); err == nil {
				return Identify(chain, c.Cluster)
			}
		}
		return Identity{}, fmt.Errorf("its certificate is not of this cluster: %w", err)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12, Time: fault.Now,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own(), nil },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own(), nil },
	}, identify, nil
}

// ClientTLS returns a config that accepts only a host of this cluster for which accept returns nil.
func (c Credentials) ClientTLS(accept Check) (*tls.Config, error) {
	cfg, identify, err := c.base()
	if err != nil {
		return nil, err
	}
	// A host writes its own addresses into its certificate, so they prove nothing, and it may be
	// reached by a DNS name or a VIP. VerifyConnection checks the chain and the issuer's name instead.
	cfg.InsecureSkipVerify = true
	cfg.VerifyConnection = func(conn tls.ConnectionState) error {
		id, err := identify(conn.PeerCertificates, x509.ExtKeyUsageServerAuth)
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
