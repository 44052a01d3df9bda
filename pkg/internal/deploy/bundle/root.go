package bundle

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
)

// LoadRoot reads the admin bundle's root, which may be an external CA. It refuses one that cannot issue the certificates for cfg.
func (d Dir) LoadRoot(cfg *api.Cluster) (pki.Pair, error) {
	files := d.Root()
	root, err := files.Load()
	if errors.Is(err, fs.ErrNotExist) {
		return root, fail.Invalid.Errorf("%w; put the root key back in the admin bundle", err)
	}
	if err != nil {
		return root, fail.Invalid.Errorf(`%w; give both as PEM, the CA first in its file, and its key without a passphrase ("openssl pkey" converts a key)`, err)
	}
	if err := CheckRoot(root, cfg); err != nil {
		return root, fail.Invalid.Errorf("%s %w; use another CA, or for a new cluster remove it and its key to have one made", files.Cert, err)
	}
	if former, err := d.Former().Root().Load(); err == nil && !former.Cert().Equal(root.Cert()) {
		root.Former = &former
	}
	return root, nil
}

// CheckRoot says why a CA cannot issue the certificates for cfg. Its error continues a sentence that names the CA.
func CheckRoot(root pki.Pair, cfg *api.Cluster) error {
	switch cert := root.Cert(); {
	case !cert.IsCA || cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0:
		return errors.New("is not a CA's certificate")
	case cert.MaxPathLenZero:
		return errors.New("has a path length of 0, and so cannot sign the CA that each host needs")
	case pki.Expired(cert):
		return fmt.Errorf("expired on %s", cert.NotAfter.Format(time.DateOnly))
	case fault.Now().Before(cert.NotBefore):
		return fmt.Errorf("is not valid before %s, by this machine's clock", cert.NotBefore.Format(time.RFC3339))
	}
	// Name and usage constraints are enforced only when a chain is verified, so issue a trial chain.
	for _, host := range cfg.Hosts() {
		if err := tryRoot(root, pki.Issuer(cfg.Name, host.Name, 1), pki.Host(host.Name, host.Address, time.Hour)); err != nil {
			return fmt.Errorf("cannot vouch for %s (%w)", host.Name, err)
		}
	}
	return nil
}

func tryRoot(root pki.Pair, issuerProfile, leafProfile pki.Profile) error {
	issuer, err := root.Issue(issuerProfile, nil)
	if err != nil {
		return err
	}
	leaf, err := issuer.Issue(leafProfile, nil)
	if err != nil {
		return err
	}
	if _, err := pki.Verify(leaf.Chain, root.Cert(), x509.ExtKeyUsageServerAuth); err != nil {
		return err
	}
	_, err = pki.Verify(leaf.Chain, root.Cert(), x509.ExtKeyUsageClientAuth)
	return err
}
