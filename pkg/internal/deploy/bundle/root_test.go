package bundle_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// existingCA is one that was made elsewhere.
type existingCA struct {
	x509.Certificate
	key     crypto.Signer
	keyFile pem.Block
	parent  *pki.Pair
}

func TestAnExistingCAWorksOrIsRefused(t *testing.T) {
	rsaKey, rsaErr := rsa.GenerateKey(rand.Reader, 2048)
	ecKey, ecErr := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	_, edKey, edErr := ed25519.GenerateKey(rand.Reader)
	above, err := pki.NewRoot("company")
	must(t, errors.Join(rsaErr, ecErr, edErr, err))
	sec1, err := x509.MarshalECPrivateKey(ecKey)
	must(t, err)
	pkcs8 := func(key crypto.Signer) pem.Block {
		der, err := x509.MarshalPKCS8PrivateKey(key)
		must(t, err)
		return pem.Block{Type: "PRIVATE KEY", Bytes: der}
	}
	for _, tc := range []struct {
		name, refusal string
		change        func(*existingCA)
	}{
		{"RSA in PKCS 1", "", func(*existingCA) {}},
		{"RSA in PKCS 8", "", func(ca *existingCA) { ca.keyFile = pkcs8(rsaKey) }},
		{"P-384 in SEC 1", "", func(ca *existingCA) { ca.key, ca.keyFile = ecKey, pem.Block{Type: "EC PRIVATE KEY", Bytes: sec1} }},
		{"Ed25519", "", func(ca *existingCA) { ca.key, ca.keyFile = edKey, pkcs8(edKey) }},
		{"an intermediate", "", func(ca *existingCA) { ca.parent = &above }},
		{"a path length of 0", "path length of 0", func(ca *existingCA) { ca.MaxPathLenZero = true }},
		{"a leaf", "not a CA's", func(ca *existingCA) { ca.IsCA = false }},
		{"no right to sign", "not a CA's", func(ca *existingCA) { ca.KeyUsage = x509.KeyUsageCRLSign }},
		{"expired", "expired on", func(ca *existingCA) { ca.NotAfter = time.Now().Add(-time.Minute) }},
		{"not yet valid", "not valid before", func(ca *existingCA) { ca.NotBefore = time.Now().Add(time.Hour) }},
		{"servers only", "cannot vouch for cp-1", func(ca *existingCA) { ca.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }},
		{"one domain only", "cannot vouch for cp-1", func(ca *existingCA) { ca.PermittedDNSDomains = []string{"example.com"} }},
		{"an encrypted key", "without a passphrase", func(ca *existingCA) { ca.keyFile = pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte("sealed")} }},
		{"another's key", "does not match", func(ca *existingCA) { ca.keyFile = pkcs8(ecKey) }},
	} {
		ca := existingCA{key: rsaKey, keyFile: pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(rsaKey)}}
		ca.Subject, ca.IsCA, ca.BasicConstraintsValid = pkix.Name{CommonName: "etcd-ca"}, true, true
		// It ends long before the issuers that it signs.
		ca.NotBefore, ca.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
		tc.change(&ca)
		parent, signer, rest := &ca.Certificate, ca.key, []byte(nil)
		if ca.parent != nil {
			parent, signer, rest = ca.parent.Cert(), ca.parent.Key, pki.EncodeCerts(ca.parent.Cert())
		}
		der, err := x509.CreateCertificate(rand.Reader, &ca.Certificate, parent, ca.key.Public(), signer)
		dir := bundle.Dir(t.TempDir())
		must(t, errors.Join(err,
			atomicfile.Write(dir.Root().Cert, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), rest...), atomicfile.Public),
			atomicfile.Write(dir.Root().Key, pem.EncodeToMemory(&ca.keyFile), atomicfile.Secret)))

		_, err = dir.LoadRoot(&api.Cluster{Name: "prod", Nodes: []api.Node{{Name: "cp-1", Address: address}}})
		if tc.refusal == "" && err != nil || tc.refusal != "" && (!fail.Invalid.Is(err) || !strings.Contains(err.Error(), tc.refusal)) {
			t.Errorf("%s: got %v, want %q", tc.name, err, tc.refusal)
		}
	}
}
