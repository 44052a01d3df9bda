package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"

	certutil "k8s.io/client-go/util/cert"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Files are where a pair is kept. If both are one file, the pair is replaced atomically.
type Files struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// Load reads the pair, and checks that the key matches the certificate.
func (f Files) Load() (Pair, error) {
	loaded, err := f.read()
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
	return withHostKey(pair, f.Key)
}

// ReadIssuer reads an issuer for its host and generation. The issuer's own key may be missing or damaged.
func ReadIssuer(path string) (Pair, error) {
	cert, err := ReadCert(path)
	if err != nil {
		return Pair{}, err
	}
	return withHostKey(Pair{Chain: []*x509.Certificate{cert}}, path)
}

func withHostKey(p Pair, path string) (Pair, error) {
	if p.Cert().Subject.CommonName != state.TokenIssuer {
		return p, nil
	}
	data, err := os.ReadFile(path)
	if err == nil {
		p.HostKey, err = decodeHostKey(data)
	}
	if err != nil || p.HostKey == nil {
		return Pair{}, fmt.Errorf(`%s has lost the key with which this host joined; run "etcdpivot apply --reissue" with the admin bundle`, path)
	}
	return p, nil
}

// read tries again after a failure, since the pair may have been replaced between its two reads.
func (f Files) read() (tls.Certificate, error) {
	if loaded, err := tls.LoadX509KeyPair(f.Cert, f.Key); err == nil {
		return loaded, nil
	}
	return tls.LoadX509KeyPair(f.Cert, f.Key)
}

// Save writes the pair. When it replaces one, the key matches the certificate at every instant.
func (f Files) Save(p Pair) error {
	key, err := EncodeKey(p.Key)
	if err != nil {
		return err
	}
	if f.Cert == f.Key {
		hostKey, err := p.HostKey.encode()
		if err != nil {
			return err
		}
		return atomicfile.Write(f.Key, slices.Concat(EncodeCerts(p.Chain...), key, hostKey), atomicfile.Secret)
	}
	if err := f.finishSwap(); err != nil {
		return err
	}
	next := encoded{EncodeCerts(p.Chain...), key}
	if old, err := f.Load(); err == nil && !SameKey(old.Cert(), p.Cert()) {
		return f.swap(next)
	}
	return f.write(next)
}

// encoded is the content of a pair's two files.
type encoded struct{ cert, key []byte }

func (f Files) write(e encoded) error {
	if err := atomicfile.Write(f.Key, e.key, atomicfile.Secret); err != nil {
		return err
	}
	return atomicfile.Write(f.Cert, e.cert, atomicfile.Public)
}

// Ensure returns the pair in f, issuing it first unless it is current. It is the one path
// for first issue and renewal. A renewal keeps the key.
func (f Files) Ensure(issuer Pair, profile Profile) (Pair, error) {
	old, err := f.Load()
	// Whoever had the former issuer may have this key too, and could pair it with the new certificate.
	if err != nil || old.Cert().CheckSignatureFrom(issuer.Cert()) != nil {
		return f.Rotate(issuer, profile)
	}
	// A renewed issuer keeps its key, but its old certificate in the chain would expire.
	if issuer.Current(old.Cert(), profile) && (issuer.intermediates() == nil || slices.EqualFunc(old.Chain[1:], issuer.Chain, (*x509.Certificate).Equal)) {
		return old, nil
	}
	return f.issue(issuer, profile, old.Key)
}

// Rotate replaces the pair in f by one with a new key.
func (f Files) Rotate(issuer Pair, profile Profile) (Pair, error) {
	return f.issue(issuer, profile, nil)
}

func (f Files) issue(issuer Pair, profile Profile, key crypto.Signer) (Pair, error) {
	pair, err := issuer.Issue(profile, key)
	if err != nil {
		return Pair{}, err
	}
	return pair, f.Save(pair)
}

// IsGeneratedKey reports whether a key file looks like one that Save wrote before it was killed, leaving no certificate.
func IsGeneratedKey(path string) bool {
	data, _ := os.ReadFile(path)
	block, _ := pem.Decode(data)
	if block == nil {
		return false
	}
	key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
	ec, ok := key.(*ecdsa.PrivateKey)
	return ok && ec.Curve == elliptic.P256()
}

// ParseKey reads a private key in PKCS #8.
func ParseKey(der []byte) (crypto.Signer, error) {
	parsed, err := x509.ParsePKCS8PrivateKey(der)
	key, signs := parsed.(crypto.Signer)
	if err == nil && !signs {
		err = errors.New("the key cannot sign")
	}
	return key, err
}

// EncodeKey writes a private key as PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// EncodeCerts writes certificates as PEM.
func EncodeCerts(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, c := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return out
}

// ReadCerts returns the certificates in a PEM file that holds nothing else.
func ReadCerts(path string) ([]*x509.Certificate, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return certutil.ParseCertsPEM(data)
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
