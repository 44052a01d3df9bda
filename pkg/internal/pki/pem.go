package pki

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"

	"github.com/etcdpivot/etcdpivot/pkg/internal/atomicfile"
)

// Files are where a pair is kept. If both are one file, the pair is replaced atomically.
type Files struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// Load reads the pair and checks that its halves match.
func (f Files) Load() (Pair, error) {
	loaded, err := tls.LoadX509KeyPair(f.Cert, f.Key)
	if err != nil {
		return Pair{}, fmt.Errorf("reading %s and its key: %w", f.Cert, err)
	}
	key, ok := loaded.PrivateKey.(crypto.Signer)
	if !ok {
		return Pair{}, fmt.Errorf("%s holds a key that cannot sign", f.Key)
	}
	pair := Pair{Key: key}
	for _, der := range loaded.Certificate {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return Pair{}, fmt.Errorf("reading %s: %w", f.Cert, err)
		}
		pair.Chain = append(pair.Chain, cert)
	}
	return pair, nil
}

// Save writes the pair, key first.
func (f Files) Save(p Pair) error {
	der, err := x509.MarshalPKCS8PrivateKey(p.Key)
	if err != nil {
		return err
	}
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	if f.Cert == f.Key {
		return atomicfile.Write(f.Key, append(EncodeCerts(p.Chain...), key...), atomicfile.Secret)
	}
	if err := atomicfile.Write(f.Key, key, atomicfile.Secret); err != nil {
		return err
	}
	return atomicfile.Write(f.Cert, EncodeCerts(p.Chain...), atomicfile.Public)
}

// Ensure returns the pair in f, issuing it first unless it is current. It is the one path
// for first issue and renewal. A key that is there is kept, so a reader never sees a mismatch.
func (f Files) Ensure(issuer Pair, profile Profile) (Pair, error) {
	old, err := f.Load()
	// A renewed issuer keeps its key, but its old certificate in the chain would expire.
	if err == nil && issuer.Current(old.Cert(), profile) && (len(old.Chain) == 1 || old.Chain[1].Equal(issuer.Cert())) {
		return old, nil
	}
	pair, err := issuer.Issue(profile, old.Key)
	if err != nil {
		return Pair{}, err
	}
	return pair, f.Save(pair)
}

// EncodeCerts writes certificates as PEM.
func EncodeCerts(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, c := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return out
}

// ReadCert returns the first certificate in a PEM file.
func ReadCert(path string) (*x509.Certificate, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			return x509.ParseCertificate(block.Bytes)
		}
	}
	return nil, fmt.Errorf("%s holds no certificate; copy it from the rendered bundle again", path)
}
