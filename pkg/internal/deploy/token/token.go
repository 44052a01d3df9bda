// Package token writes and reads join tokens, and wraps them in the user data that makes a new machine join.
package token

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// A token is one line: the prefix, the format version, a dot, and a state.TokenFile in base64.
	prefix, format = "etcdpivot-token-v", "1"
	maxBytes       = 64 << 10
)

// Token is what a machine needs to find a cluster, to know it, and to be let in.
type Token struct {
	state.TokenFile
	Terms  state.Token
	Root   *x509.Certificate
	Issuer pki.Pair
}

// NewID draws the name under which a token is listed and revoked. It is no secret.
func NewID() string { return strings.ToLower(rand.Text()[:8]) }

// Issue signs a token, and returns its text.
func Issue(root pki.Pair, cfg *api.Cluster, terms state.Token, join []string) (string, error) {
	issuer, err := root.Issue(pki.Token(cfg.Name, terms), nil)
	if err != nil {
		return "", err
	}
	file := state.TokenFile{Root: root.Cert().Raw, Join: join, Port: cfg.Ports.Agent, Assets: cfg.Paths.Assets}
	for _, cert := range issuer.Chain {
		file.Issuer = append(file.Issuer, cert.Raw...)
	}
	if file.Key, err = x509.MarshalPKCS8PrivateKey(issuer.Key); err != nil {
		return "", err
	}
	data, err := json.Marshal(file)
	return prefix + format + "." + base64.RawURLEncoding.EncodeToString(data) + "\n", err
}

// Read ignores white space, since mail and editors fold a long line. Messages call the source by name.
func Read(source io.Reader, name string) (*Token, error) {
	data, err := io.ReadAll(transform.NewReader(io.LimitReader(source, maxBytes+1), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, fail.Invalid.Errorf("%w; give --token the file that \"etcdpivot token create\" wrote", err)
	}
	rest, is := strings.CutPrefix(strings.Join(strings.Fields(string(data)), ""), prefix)
	version, encoded, _ := strings.Cut(rest, ".")
	switch {
	case !is || len(data) > maxBytes:
		return nil, fail.Invalid.Errorf(`%s is not a token, which is one line that starts with %s; give --token the file that "etcdpivot token create --format token" wrote`, name, prefix)
	case version != format:
		return nil, fail.Invalid.Errorf("%s is a token of format %.10q, and this etcdpivot reads format %s; run the newer etcdpivot that wrote it", name, version, format)
	}
	t, err := decode(encoded)
	if err != nil {
		return nil, fail.Invalid.Errorf("the token in %s is damaged or cut short (%w); copy it again", name, err)
	}
	return t, nil
}

func decode(encoded string) (*Token, error) {
	var t Token
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err = cmp.Or(err, json.Unmarshal(data, &t.TokenFile)); err != nil {
		return nil, err
	}
	root, rootErr := x509.ParseCertificate(t.TokenFile.Root)
	chain, issuerErr := x509.ParseCertificates(t.TokenFile.Issuer)
	key, keyErr := pki.ParseKey(t.Key)
	if err := cmp.Or(rootErr, issuerErr, keyErr); err != nil {
		return nil, err
	}
	if len(chain) == 0 {
		return nil, errors.New("it has no issuer")
	}
	t.Root, t.Issuer = root, pki.Pair{Chain: chain, Key: key}
	t.Terms, err = pki.TokenTerms(chain[0])
	return &t, cmp.Or(chain[0].CheckSignatureFrom(root), err)
}
