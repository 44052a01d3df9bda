package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"slices"
	"strconv"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// A token is an issuer that the root has signed ahead of time, because a root's path length leaves no room for a CA that signs
// issuers. Everyone who has the token has that issuer's key, so its signature proves only the token. Each host therefore also
// endorses its leaves with a key of its own, and the cluster state says which keys have been enrolled.

// Token is the profile of a token's issuer. It lasts as long as a host's, because the hosts that it enrols keep it.
func Token(cluster string, terms state.Token) Profile {
	p := Issuer(cluster, state.TokenIssuer, 1)
	p.template.ExtraExtensions = []pkix.Extension{jsonExtension(oidToken, terms)}
	return p
}

// TokenTerms reads the terms from a token's issuer.
func TokenTerms(issuer *x509.Certificate) (state.Token, error) {
	return readExtension[state.Token](issuer, oidToken)
}

// HostKey is the key that a host drew when it joined by token, with the name and generation that it was enrolled under.
type HostKey struct {
	Host       string
	Generation int
	Key        crypto.Signer
}

// Fingerprint is how the cluster state names the key.
func (k HostKey) Fingerprint() string {
	der, _ := x509.MarshalPKIXPublicKey(k.Key.Public())
	return state.Fingerprint(der)
}

// endorsement is the extension of a leaf from a token's issuer.
type endorsement struct {
	Host       string `json:"host"`
	Generation int    `json:"generation"`
	Key        []byte `json:"key"`
	Signature  []byte `json:"signature"`
}

// digest covers all that decides what the leaf may do, so that whoever has the token and a leaf's key cannot make more of that leaf.
func (e endorsement) digest(leaf *x509.Certificate) []byte {
	others := slices.DeleteFunc(slices.Clone(leaf.Extensions), func(x pkix.Extension) bool { return x.Id.Equal(oidEndorsement) })
	text, _ := json.Marshal(struct {
		Host                string
		Generation          int
		Subject, Key        []byte
		NotBefore, NotAfter int64
		Extensions          []pkix.Extension
	}{e.Host, e.Generation, leaf.RawSubject, leaf.RawSubjectPublicKeyInfo, leaf.NotBefore.Unix(), leaf.NotAfter.Unix(), others})
	sum := sha256.Sum256(text)
	return sum[:]
}

// endorse returns the extension to add to a draft of the leaf.
func (k HostKey) endorse(draft *x509.Certificate) (_ pkix.Extension, err error) {
	e := endorsement{Host: k.Host, Generation: k.Generation}
	if e.Key, err = x509.MarshalPKIXPublicKey(k.Key.Public()); err == nil {
		e.Signature, err = k.Key.Sign(rand.Reader, e.digest(draft), crypto.SHA256)
	}
	return jsonExtension(oidEndorsement, e), err
}

// withEndorsement returns the identity of a leaf from a token's issuer.
func (id Identity) withEndorsement(leaf, issuer *x509.Certificate) (Identity, error) {
	e, _ := readExtension[endorsement](leaf, oidEndorsement)
	parsed, _ := x509.ParsePKIXPublicKey(e.Key)
	if key, ok := parsed.(*ecdsa.PublicKey); !ok || e.Host == "" || !ecdsa.VerifyASN1(key, e.digest(leaf), e.Signature) {
		return Identity{}, errors.New("the certificate is signed with a token, but by no host's own key")
	}
	terms, err := TokenTerms(issuer)
	id.Host, id.IssuerGeneration, id.Key, id.Token = e.Host, e.Generation, state.Fingerprint(e.Key), terms
	return id, err
}

// hostKeyBlock does not end in PRIVATE KEY, so that readers of the issuer's file do not take it for the issuer's key.
const hostKeyBlock = "ETCDPIVOT HOST KEY"

// encode returns nothing for a nil key.
func (k *HostKey) encode() ([]byte, error) {
	if k == nil {
		return nil, nil
	}
	der, err := x509.MarshalPKCS8PrivateKey(k.Key)
	return pem.EncodeToMemory(&pem.Block{Type: hostKeyBlock, Headers: map[string]string{"Host": k.Host, "Generation": strconv.Itoa(k.Generation)}, Bytes: der}), err
}

// decodeHostKey returns the one in a PEM file, or nil if there is none.
func decodeHostKey(data []byte) (*HostKey, error) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == hostKeyBlock {
			key, keyErr := ParseKey(block.Bytes)
			generation, err := strconv.Atoi(block.Headers["Generation"])
			return &HostKey{block.Headers["Host"], generation, key}, errors.Join(keyErr, err)
		}
	}
	return nil, nil
}
