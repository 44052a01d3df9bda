package admin

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// maxCommonName is X.509's limit.
const maxCommonName = 64

// IssueOptions describe a client certificate.
type IssueOptions struct {
	// Name says who the certificate is for, and Dir where it is written.
	Name, Dir string
	Lifetime  api.Duration
}

// Issued is a client certificate that has been written.
type Issued struct {
	CAFile   string
	Files    pki.Files
	NotAfter time.Time
	// Host names the host whose issuer signed, and whose revocation revokes it. It is empty if the root signed.
	Host string
}

// IssueCertificate writes a certificate that opens etcd's client port, and no other. A rerun renews it.
func IssueCertificate(t Target, opts IssueOptions) (*Issued, error) {
	switch {
	case opts.Name == "" || len(opts.Name) > maxCommonName:
		return nil, fail.Invalid.Errorf("--name has %d characters; write 1 to %d", len(opts.Name), maxCommonName)
	case opts.Dir == "":
		return nil, fail.Invalid.Errorf("--out is empty; name a directory")
	}
	b, err := bundle.Open(t.Assets)
	if err != nil {
		return nil, err
	}
	signer, err := signerOf(b)
	if err != nil {
		return nil, err
	}
	root, err := pki.ReadCert(b.CAFile())
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	caFile, files := filepath.Join(opts.Dir, "ca.crt"), pki.Files{Cert: filepath.Join(opts.Dir, "tls.crt"), Key: filepath.Join(opts.Dir, "tls.key")}
	if err := opts.checkDir(caFile, files, root); err != nil {
		return nil, err
	}
	if err := atomicfile.Write(caFile, pki.EncodeCerts(root), atomicfile.Public); err != nil {
		return nil, err
	}
	pair, err := files.Rotate(signer, pki.Client(opts.Name, time.Duration(opts.Lifetime)))
	if err != nil {
		return nil, err
	}
	// The record lets Apply say whom the revocation of this host's bundle cuts off.
	if b.HostName != "" {
		if err := b.IssuedFile().Write(append(b.StillIssued(), state.Issued{Name: opts.Name, NotAfter: pair.Cert().NotAfter})); err != nil {
			t.Report.Warn(fmt.Sprintf("the bundle keeps no note of it (%v), so apply names it before a revocation only while it is connected", err))
		}
	}
	warnOfExpiry(t.Report, b.Certificates())
	return &Issued{caFile, files, chainExpiry(pair, root), b.HostName}, nil
}

// signerOf returns the bundle's CA: the root in the admin bundle, and otherwise the host's issuer.
func signerOf(b *bundle.Bundle) (pki.Pair, error) {
	if b.HostName == "" {
		return b.LoadRoot(b.Config())
	}
	signer, err := b.Issuer().Load()
	if err != nil {
		return signer, fail.Invalid.Errorf("%w; copy the host's bundle again", err)
	}
	if s := pki.Summarize(pki.KindIssuer, signer.Cert()); s.Expired {
		return signer, fail.Invalid.Errorf("%s", s.Warning())
	}
	return signer, nil
}

// checkDir lets a rerun renew its own files, and overwrite no one else's.
func (o IssueOptions) checkDir(caFile string, files pki.Files, root *x509.Certificate) error {
	const cure = "give --out another directory"
	if info, err := os.Stat(o.Dir); err == nil && !info.IsDir() {
		return fail.Invalid.Errorf("%s is a file; %s", o.Dir, cure)
	}
	ca, err := pki.ReadCert(caFile)
	ours := err == nil && ca.Equal(root)
	if !ours && !errors.Is(err, fs.ErrNotExist) {
		return fail.Unsafe.Errorf("%s is not this cluster's root; %s", caFile, cure)
	}
	// ca.crt is written first, so a key without it is not from an earlier run.
	if _, err := os.Stat(files.Key); err == nil && !ours {
		return fail.Unsafe.Errorf("%s is someone else's key; %s", files.Key, cure)
	}
	if old, err := pki.ReadCert(files.Cert); err == nil && (!ours || old.Subject.CommonName != o.Name) {
		return fail.Unsafe.Errorf("%s is the certificate of %q; %s", files.Cert, old.Subject.CommonName, cure)
	}
	return nil
}
