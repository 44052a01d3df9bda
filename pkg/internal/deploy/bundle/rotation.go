package bundle

import (
	"cmp"
	"crypto/x509"
	"os"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// FollowRoots brings a host's roots and its issuer's chain to where the cluster state has got in a rotation. The files follow from
// the state alone, so a host that was killed or off finishes with whatever state it sees next. EnsureLeaves must come after it.
func (d Dir) FollowRoots(s state.ClusterState) error {
	if s.Rotation == nil && s.Root == "" {
		return nil
	}
	return d.locked(func() error {
		issuer, issuerErr := d.Issuer().Load()
		roots, err := d.roots()
		if err = cmp.Or(issuerErr, err); err != nil {
			return err
		}
		// presented lists the roots whose chains the host presents. The first is the one in CAFile.
		presented := slices.DeleteFunc(roots, func(root *x509.Certificate) bool { return state.Fingerprint(root.Raw) != s.Root })
		certs := issuer.Chain
		if r := s.Rotation; r != nil {
			if presented, err = x509.ParseCertificates(slices.Concat(r.From, r.To)); err != nil {
				return err
			}
			certs = append(certs, recertified(issuer.Cert(), r)...)
		}
		both := pki.EncodeCerts(presented...)
		if s.Switched() {
			slices.Reverse(presented)
		}
		if issuer.Chain = signedBy(certs, presented); len(presented) == 0 || len(signedBy(certs, presented[:1])) == 0 && (s.Rotation == nil || s.Switched()) {
			return problem.RotationMissed.New("the cluster's root has been replaced, and this host has no certificate from the new one")
		}
		if err := d.Issuer().Save(issuer); err != nil {
			return err
		}
		fault.Point("root-issuer")
		if s.Rotation != nil && !s.Switched() {
			return atomicfile.Write(d.BothRootsFile(), both, atomicfile.Public)
		}
		if err := atomicfile.Write(d.CAFile(), pki.EncodeCerts(presented[0]), atomicfile.Public); err != nil {
			return err
		}
		fault.Point("root-replaced")
		if _, err := os.Stat(d.BothRootsFile()); err != nil {
			return nil //nolint:nilerr // Removing a file that is not there would fail on a read-only disk.
		}
		return os.Remove(d.BothRootsFile())
	})
}

func (d Dir) roots() ([]*x509.Certificate, error) {
	return pki.Credentials{CA: d.CAFile(), BothRoots: d.BothRootsFile()}.Roots()
}

func recertified(issuer *x509.Certificate, r *state.RootRotation) (certs []*x509.Certificate) {
	for _, candidate := range r.Issuers {
		if cert, err := x509.ParseCertificate(candidate.Cert); err == nil && pki.SameKey(cert, issuer) {
			certs = append(certs, cert)
		}
	}
	return certs
}

// signedBy picks one certificate for each root that has signed one, in the roots' order.
func signedBy(certs, roots []*x509.Certificate) (picked []*x509.Certificate) {
	for _, root := range roots {
		if i := slices.IndexFunc(certs, func(cert *x509.Certificate) bool { return cert.CheckSignatureFrom(root) == nil }); i >= 0 {
			picked = append(picked, certs[i])
		}
	}
	return picked
}

// Trust reads which roots the host accepts, and which of those and of the rotation's both its leaves lead to.
func (d Dir) Trust(r *state.RootRotation) (t state.Trust) {
	roots, err := d.roots()
	if err != nil {
		return t
	}
	if t.Accepts = pki.Fingerprints(roots); r == nil {
		return t
	}
	roots, _ = x509.ParseCertificates(slices.Concat(r.From, r.To))
	host, _ := d.Host().Load()
	client, _ := d.APIServerClient().Load()
	t.Presents = pki.Fingerprints(slices.DeleteFunc(roots, func(root *x509.Certificate) bool {
		only := []*x509.Certificate{root}
		return len(signedBy(host.Chain, only)) == 0 || len(signedBy(client.Chain, only)) == 0
	}))
	return t
}

// PromoteNext makes an admin bundle's next root its own, and keeps the present one as the former. It may be repeated after a kill.
// The hosts accept both roots by now, so the bundle works between any two writes.
func (d Dir) PromoteNext() error {
	next, err := d.Next().Root().Load()
	if err != nil {
		return err
	}
	if present, err := pki.ReadCert(d.CAFile()); err != nil || !present.Equal(next.Cert()) {
		if err := copyAdmin(d, d.Former()); err != nil {
			return err
		}
	}
	fault.Point("root-kept")
	if err := copyAdmin(d.Next(), d); err != nil {
		return err
	}
	return os.RemoveAll(string(d.Next()))
}

func copyAdmin(from, to Dir) error {
	root, rootErr := from.Root().Load()
	admin, adminErr := from.Admin().Load()
	if err := cmp.Or(rootErr, adminErr); err != nil {
		return err
	}
	if err := to.Root().Save(root); err != nil {
		return err
	}
	fault.Point("root-copied")
	return to.Admin().Save(admin)
}
