package bundle

import (
	"net/netip"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

// EnsureLeaves issues the host's certificates from its own issuer, unless they are current.
// Rendering, a new address and renewal all come through here.
func (d Dir) EnsureLeaves(addr netip.Addr) error {
	issuer, err := d.Issuer().Load()
	if err != nil {
		return err
	}
	if _, err := d.Host().Ensure(issuer, pki.Host(issuer.Cert().Subject.CommonName, addr, pki.LeafLifetime)); err != nil {
		return err
	}
	client, err := d.APIServerClientOriginal().Ensure(issuer, pki.Client("kube-apiserver", pki.LeafLifetime))
	if err != nil {
		return err
	}
	// "kubeadm join" overwrites this pair with the first node's, which stops working when that node is removed.
	return d.APIServerClient().Save(client)
}
