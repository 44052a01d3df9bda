package certs

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// maxCommonName is X.509's limit.
const maxCommonName = 64

// These keep a certificate well below the size at which a TLS handshake fails.
const maxPrefixes, maxPrefixBytes = 100, 4096

// IssueOptions describe a client certificate.
type IssueOptions struct {
	// Name says who the certificate is for, and Dir where it is written.
	Name, Dir string
	Lifetime  api.Duration
	Limits    state.Limits
}

// Issued is a client certificate that has been written.
type Issued struct {
	Changed  bool      `json:"changed"`
	CAFile   string    `json:"ca"`
	Files    pki.Files `json:"files"`
	NotAfter time.Time `json:"notAfter"`
	// Host names the host whose issuer signed, and whose revocation revokes it. It is empty if the root signed.
	Host string `json:"host,omitempty"`
}

// Issue writes a certificate that opens etcd's client port, and no other. A rerun renews it.
func Issue(t admin.Target, opts IssueOptions) (*Issued, error) {
	switch {
	case opts.Name == "" || len(opts.Name) > maxCommonName:
		return nil, fail.Invalid.Errorf("--name has %d characters; write 1 to %d", len(opts.Name), maxCommonName)
	case opts.Dir == "":
		return nil, fail.Invalid.Errorf("--out is empty; name a directory")
	case slices.Contains(opts.Limits.Prefixes, ""):
		return nil, fail.Invalid.Errorf("--prefix is empty, which would limit nothing; write one such as /cilium/")
	case slices.ContainsFunc(opts.Limits.Prefixes, func(prefix string) bool { return !utf8.ValidString(prefix) }):
		return nil, fail.Invalid.Errorf("--prefix is not valid UTF-8; type it again")
	case len(opts.Limits.Prefixes) > maxPrefixes || len(strings.Join(opts.Limits.Prefixes, "")) > maxPrefixBytes:
		return nil, fail.Invalid.Errorf("a certificate holds up to %d prefixes of %d bytes in all; give fewer or shorter ones", maxPrefixes, maxPrefixBytes)
	}
	b, err := bundle.Open(t.Assets)
	if err != nil {
		return nil, err
	}
	signer, err := signerOf(b)
	if err != nil {
		return nil, err
	}
	roots, err := b.Credentials().Roots()
	if err != nil {
		return nil, fail.Invalid.Wrap(err)
	}
	root := roots[len(roots)-1]
	caFile, files := filepath.Join(opts.Dir, "ca.crt"), pki.Files{Cert: filepath.Join(opts.Dir, "tls.crt"), Key: filepath.Join(opts.Dir, "tls.key")}
	if err := opts.checkDir(caFile, files, root, formerRoot(b)); err != nil {
		return nil, err
	}
	if err := atomicfile.Write(caFile, pki.EncodeCerts(root), atomicfile.Public); err != nil {
		return nil, err
	}
	profile := pki.Consumer(opts.Name, time.Duration(opts.Lifetime), opts.Limits)
	for _, r := range b.State.Revocations {
		// The revocation was dated by a clock that is ahead of this one.
		if r.Name == opts.Name && !fault.Now().After(r.Until) {
			profile = profile.IssuedAt(r.Until.Add(time.Nanosecond))
		}
	}
	pair, err := files.Rotate(signer, profile)
	if err != nil {
		return nil, err
	}
	// The record lets a command say whom a revocation or a new root cuts off.
	chain, err := pki.Verify(pair.Chain, root, x509.ExtKeyUsageClientAuth)
	if err != nil {
		return nil, fail.Invalid.Errorf("the certificate would not work: %w; see \"etcdpivot doctor\"", err)
	}
	id, _ := pki.Identify(chain, b.Config().Name)
	if err := b.IssuedFile().Write(append(b.StillIssued(), state.Issued{Name: opts.Name, NotAfter: pair.Cert().NotAfter, Certificate: id.Leaf})); err != nil {
		t.Report.Warn(fmt.Sprintf("the bundle keeps no note of it (%v), so it is listed only once a member has seen it", err))
	}
	admin.WarnOfExpiry(t.Report, b.Certificates())
	return &Issued{true, caFile, files, chainExpiry(pair, root), b.HostName}, nil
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

// formerRoot returns the root that is being replaced, or nil.
func formerRoot(b *bundle.Bundle) *x509.Certificate {
	former, _ := pki.ReadCert(b.Former().CAFile())
	if r := b.State.Rotation; r != nil && b.HostName != "" {
		former, _ = x509.ParseCertificate(r.From)
	}
	return former
}

// checkDir lets a rerun renew its own files, and overwrite no one else's.
func (o IssueOptions) checkDir(caFile string, files pki.Files, root, former *x509.Certificate) error {
	const cure = "give --out another directory"
	if info, err := os.Stat(o.Dir); err == nil && !info.IsDir() {
		return fail.Invalid.Errorf("%s is a file; %s", o.Dir, cure)
	}
	ca, err := pki.ReadCert(caFile)
	ours := err == nil && (ca.Equal(root) || ca.Equal(former))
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
