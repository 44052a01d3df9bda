package bundle

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// EnsureLeaves issues the host's certificates from its own issuer, unless they are current.
// Rendering, a new address, a new lifetime, a new issuer and renewal all come through here.
// The serving certificate also names those aliases that the root permits.
func (d Dir) EnsureLeaves(addr netip.Addr, lifetime api.Duration, aliases ...string) error {
	return d.locked(func() error { return d.issueLeaves(pki.Files.Ensure, addr, time.Duration(lifetime), aliases) })
}

// RotateLeaves issues the host's certificates for new keys.
func (d Dir) RotateLeaves(addr netip.Addr, lifetime api.Duration, aliases ...string) error {
	return d.locked(func() error {
		if err := d.noteReplaced(d.leafRetirements()...); err != nil {
			return err
		}
		return d.issueLeaves(pki.Files.Rotate, addr, time.Duration(lifetime), aliases)
	})
}

func (d Dir) issueLeaves(issue func(pki.Files, pki.Pair, pki.Profile) (pki.Pair, error), addr netip.Addr, lifetime time.Duration, aliases []string) error {
	issuer, err := d.Issuer().Load()
	if err != nil {
		return err
	}
	if aliases, err = d.permittedNames(issuer, aliases); err != nil {
		return err
	}
	if _, err := issue(d.Host(), issuer, pki.Host(issuer.Host(), addr, lifetime, aliases...)); err != nil {
		return err
	}
	client, err := issue(d.APIServerClientOriginal(), issuer, pki.Client("kube-apiserver", lifetime))
	if err != nil {
		return err
	}
	// "kubeadm join" overwrites this pair with the first node's, which stops working when that node is removed.
	return d.APIServerClient().Save(client)
}

// CanServeAt reports whether the host's present certificate is valid now for that address.
func (d Dir) CanServeAt(addr netip.Addr) bool {
	host, hostErr := d.Host().Load()
	root, rootErr := pki.ReadCert(d.CAFile())
	if hostErr != nil || rootErr != nil {
		return false
	}
	_, err := pki.Verify(host.Chain, root, x509.ExtKeyUsageServerAuth)
	return err == nil && host.Cert().VerifyHostname(addr.String()) == nil
}

// AcceptIssuer replaces the host's issuer with cert, which the root signed for key. If cert is already installed, key
// may be nil. The old leaves stay valid until EnsureLeaves replaces them.
func (d Dir) AcceptIssuer(cert *x509.Certificate, key crypto.Signer) error {
	return d.locked(func() error {
		old, err := d.Issuer().Load()
		if err != nil || old.Cert().Equal(cert) {
			return err
		}
		if key == nil {
			return fail.Stale.Errorf("the key that was offered is gone, after a restart or another rotation")
		}
		root, err := pki.ReadCert(d.CAFile())
		if err != nil {
			return err
		}
		next, err := old.Successor(cert, key, root)
		if err != nil {
			return fail.Invalid.Wrap(err)
		}
		replaced, err := d.IssuerRetirement()
		if err == nil {
			err = d.noteReplaced(replaced)
		}
		if err != nil {
			return err
		}
		return d.Issuer().Save(next)
	})
}

// InstallIssuer takes the issuer of another copy of this host's bundle, unless that would undo a rotation.
func (d Dir) InstallIssuer(from Dir) error {
	offered, err := from.Issuer().Load()
	if err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(d.Path(PrivateDir), atomicfile.Secret); err != nil {
		return err
	}
	return d.locked(func() error {
		if installed, err := d.Issuer().Load(); err == nil && !pki.Supersedes(offered, installed) {
			return nil
		}
		return d.Issuer().Save(offered)
	})
}

// locked serializes the writers of a host's keys: its agent, a second agent during a rollout, and install.
func (d Dir) locked(write func() error) error {
	dir, err := os.Open(d.Path(PrivateDir))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", dir.Name(), err)
	}
	return write()
}
