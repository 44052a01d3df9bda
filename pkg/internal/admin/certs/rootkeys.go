package certs

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

const (
	consentLifetime = time.Hour
	// consentDelay is a little longer than an agent takes to look at its bundle again.
	consentDelay = 7 * time.Second
)

// newRootDir is where the new root is kept until the hosts accept it.
func (r *rotation) newRootDir() bundle.Dir {
	if r.Bundle.HostName != "" {
		return bundle.Dir(r.Out)
	}
	return r.Bundle.Next()
}

// chooseRoots finds the root that is being replaced, and the one that replaces it: that of an earlier run, a supplied one, or a new one.
func (r *rotation) chooseRoots(d state.ClusterState) (err error) {
	switch onHost := r.Bundle.HostName != ""; {
	case onHost && r.Out == "":
		return fail.Denied.Errorf("replacing the root takes the admin bundle; point --assets at it, or if it is lost, name a directory for a new one with --out")
	case !onHost && r.Out != "":
		return fail.Invalid.Errorf("--out is for replacing a lost admin bundle from a node; this admin bundle changes in place, so leave it out")
	}
	if r.from, err = pki.ReadCert(r.Bundle.CAFile()); err != nil {
		return fail.Invalid.Wrap(err)
	}
	r.to, err = r.newRootDir().Root().Load()
	if own, ownErr := r.Bundle.Root().Load(); d.Rotation != nil && ownErr == nil && bytes.Equal(own.Cert().Raw, d.Rotation.To) {
		r.to, err = own, nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fail.Invalid.Wrap(err)
	}
	begun := err == nil && d.Rotation != nil && bytes.Equal(r.to.Cert().Raw, d.Rotation.To)
	if d.Rotation != nil && (begun || !d.Switched()) {
		if r.from, err = x509.ParseCertificate(d.Rotation.From); err != nil {
			return err
		}
	}
	earlier := r.to
	switch {
	case r.CA != pki.Files{}:
		if r.to, err = r.CA.Load(); err != nil {
			return fail.Invalid.Errorf(`%w; give both as PEM, the CA first in its file, and its key without a passphrase ("openssl pkey" converts a key)`, err)
		}
		r.to.Chain = r.to.Chain[:1]
		if (begun || r.Out != "" && earlier.Chain != nil) && !r.to.Cert().Equal(earlier.Cert()) {
			return fail.Unsafe.Errorf("an earlier run has begun with another root; run this without --ca-cert to finish that first")
		}
	case earlier.Chain == nil:
		r.to, err = pki.NewRoot(d.Config.Name)
	}
	if err != nil || r.to.Cert().Equal(r.from) {
		return err
	}
	if pki.SameKey(r.to.Cert(), r.from) {
		return fail.Invalid.Errorf("the new root has the old one's key, so the old certificates would stay valid; supply a CA with a key of its own")
	}
	if err := bundle.CheckRoot(r.to, &d.Config); err != nil {
		return fail.Invalid.Errorf("the new root %w; supply another CA", err)
	}
	return nil
}

// keepNewRoot has the key on disk before any host hears of it.
func (r *rotation) keepNewRoot(d state.ClusterState) error {
	if own, err := pki.ReadCert(r.Bundle.CAFile()); r.Bundle.HostName == "" && err == nil && own.Equal(r.to.Cert()) {
		return nil
	}
	dir := r.newRootDir()
	if present, err := pki.ReadCert(dir.CAFile()); r.Out != "" && err == nil && !present.Equal(r.to.Cert()) {
		return fail.Unsafe.Errorf("%s holds another root; give --out a new directory", dir)
	}
	if err := dir.Root().Save(r.to); err != nil {
		return err
	}
	if _, err := dir.Admin().Ensure(r.to, pki.Admin(d.Config.Name)); err != nil || r.Out == "" {
		return err
	}
	// Whoever runs this is root on this node, and wants the new root.
	return errors.Join(dir.WriteConfig(d.Config), consent(r.Bundle, state.Fingerprint(r.to.Cert().Raw)))
}

// promoteNewRoot makes the admin bundle one of the new root.
func (r *rotation) promoteNewRoot(d state.ClusterState) error {
	if r.Out != "" {
		return bundle.Dir(r.Out).StateFile().Write(d)
	}
	if _, err := os.Stat(r.Bundle.Next().CAFile()); err != nil {
		return os.RemoveAll(string(r.Bundle.Next()))
	}
	return r.Bundle.PromoteNext()
}

// formerClient calls the hosts with the admin certificate from before the rotation. Its calls fail if the bundle has none.
func (r *rotation) formerClient() *agentapi.Client {
	former := bundle.Bundle{Dir: r.Bundle.Former(), State: r.Bundle.State}
	client := agentapi.NewClient(former.Credentials(), former.Config().Ports.Agent, pki.AnyHost)
	client.Dial = r.Agents.Client.Dial
	return client
}

// Consent records that this host's root user accepts the new root with that fingerprint, for the next hour.
func Consent(t admin.Target, fingerprint string) error {
	if raw, err := hex.DecodeString(fingerprint); err != nil || len(raw) != sha256.Size {
		return fail.Invalid.Errorf(`%.80q is not a root's fingerprint; copy all 64 digits that "etcdpivot certs rotate --root --out" printed`, fingerprint)
	}
	b, err := bundle.OpenHost(t.Assets)
	if err != nil {
		return err
	}
	return consent(b, strings.ToLower(fingerprint))
}

func consent(b *bundle.Bundle, fingerprint string) error {
	return b.ConsentFile().Write(state.Consent{Root: fingerprint, Until: time.Now().Add(consentLifetime).UTC()})
}
