package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	year = 365 * 24 * time.Hour
	// AuthorityLifetime is that of the root, the issuers and the admin certificate.
	AuthorityLifetime = 10 * year
	// LeafLifetime is that of a leaf whose lifetime the config does not set.
	LeafLifetime = year
	// backdate lets a host whose clock is behind accept a certificate that was just issued.
	backdate = 24 * time.Hour
)

// Pair is a key with its certificate and the intermediates above it, leaf first.
type Pair struct {
	Chain []*x509.Certificate
	Key   crypto.Signer
	// HostKey is set in the issuer of a host that joined by token.
	HostKey *HostKey
	// Former is set in a root that is replacing another. It certifies each new issuer too, for clients that trust only it.
	Former *Pair
}

// Host names the host that an issuer belongs to.
func (p Pair) Host() string {
	if p.HostKey != nil {
		return p.HostKey.Host
	}
	return p.Cert().Subject.CommonName
}

// Generation is that of the host's issuer.
func (p Pair) Generation() int {
	if p.HostKey != nil {
		return p.HostKey.Generation
	}
	return IssuerGeneration(p.Cert())
}

// Cert returns the pair's own certificate.
func (p Pair) Cert() *x509.Certificate { return p.Chain[0] }

func (p Pair) raw() (chain [][]byte) {
	for _, cert := range p.Chain {
		chain = append(chain, cert.Raw)
	}
	return chain
}

// NewKey generates a P-256 key.
func NewKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// NewRoot creates a cluster's root CA.
func NewRoot(cluster string) (Pair, error) {
	key, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	// The serial number tells a root from the one that it replaces, in clients that look a certificate's signer up by name.
	t := authority(pkix.Name{CommonName: "etcdpivot root", OrganizationalUnit: []string{cluster}, SerialNumber: rand.Text()[:8]}, 1)
	return Pair{Chain: []*x509.Certificate{t}, Key: key}.Issue(Profile{t, AuthorityLifetime}, key)
}

// Profile is the template and lifetime of a certificate to issue.
type Profile struct {
	template *x509.Certificate
	lifetime time.Duration
}

// Issuer is the profile of a host's own CA, which can sign leaves and nothing else.
func Issuer(cluster, host string, generation int) Profile {
	return Profile{authority(pkix.Name{
		CommonName: host, SerialNumber: strconv.Itoa(generation),
		Organization: []string{orgIssuer}, OrganizationalUnit: []string{cluster},
	}, 0), AuthorityLifetime}
}

// Admin is the profile of the administrator. It counts only when the root signs it.
func Admin(cluster string) Profile {
	t := leaf("admin", orgAdmin)
	t.Subject.OrganizationalUnit = []string{cluster}
	return Profile{t, AuthorityLifetime}.IssuedAt(fault.Now())
}

// Client is the profile of a client of etcd, such as kube-apiserver.
func Client(name string, lifetime time.Duration) Profile {
	return Profile{leaf(name, orgClient), lifetime}
}

// Consumer is Client for a certificate that an operator hands out, and may want to limit or revoke.
func Consumer(name string, lifetime time.Duration, limits state.Limits) Profile {
	p := Client(name, lifetime)
	if limits.Any() {
		p.template.ExtraExtensions = []pkix.Extension{jsonExtension(oidLimits, limits)}
	}
	return p.IssuedAt(fault.Now())
}

// IssuedAt returns the profile with the time by which a revocation judges it.
func (p Profile) IssuedAt(at time.Time) Profile {
	t := *p.template
	t.ExtraExtensions = slices.DeleteFunc(slices.Clone(t.ExtraExtensions), func(e pkix.Extension) bool { return e.Id.Equal(oidIssuedAt) })
	t.ExtraExtensions = append(t.ExtraExtensions, jsonExtension(oidIssuedAt, at.UTC()))
	return Profile{&t, p.lifetime}
}

// Host is the profile of a host's serving and peer certificate. It includes the loopback addresses, which clients of
// the gateway dial. Aliases are further DNS names or IP addresses.
func Host(name string, addr netip.Addr, lifetime time.Duration, aliases ...string) Profile {
	return server(leaf(name, orgHost), addr, lifetime, aliases)
}

// StockMember is Host for stock etcd. The root signs it, so that it outlasts the host's issuer.
func StockMember(name string, addr netip.Addr, aliases ...string) Profile {
	return server(leaf(name, orgClient), addr, LeafLifetime, aliases)
}

func server(t *x509.Certificate, addr netip.Addr, lifetime time.Duration, aliases []string) Profile {
	t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	t.DNSNames = []string{strings.ToLower(t.Subject.CommonName), "localhost"}
	t.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	if addr.IsValid() {
		t.IPAddresses = append(t.IPAddresses, addr.AsSlice())
	}
	for _, alias := range aliases {
		if ip := net.ParseIP(alias); ip != nil {
			t.IPAddresses = append(t.IPAddresses, ip)
		} else {
			t.DNSNames = append(t.DNSNames, alias)
		}
	}
	return Profile{t, lifetime}
}

func leaf(name, org string) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name, Organization: []string{org}},
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
}

func authority(subject pkix.Name, depth int) *x509.Certificate {
	return &x509.Certificate{
		Subject: subject, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA: true, BasicConstraintsValid: true, MaxPathLen: depth, MaxPathLenZero: depth == 0,
	}
}

// Issue signs a certificate for key, or for a new key if that is nil.
func (p Pair) Issue(profile Profile, key crypto.Signer) (Pair, error) {
	if key == nil {
		var err error
		if key, err = NewKey(); err != nil {
			return Pair{}, err
		}
	}
	cert, err := p.sign(profile, key.Public())
	if err != nil {
		return Pair{}, err
	}
	issued := Pair{Chain: append([]*x509.Certificate{cert}, p.intermediates()...), Key: key}
	if p.Former != nil && hasOrganization(cert, orgIssuer) {
		cert, err = p.Former.sign(profile, key.Public())
		issued.Chain = append(issued.Chain, cert)
	}
	return issued, err
}

// intermediates travel with each certificate that p signs, because peers trust only a root. While the root is
// being replaced, an issuer has a certificate from each.
func (p Pair) intermediates() []*x509.Certificate {
	if hasOrganization(p.Cert(), orgIssuer) {
		return p.Chain
	}
	return nil
}

// sign does not cap a certificate's lifetime at its signer's: a chain expires with its first expired certificate anyway.
func (p Pair) sign(profile Profile, key crypto.PublicKey) (*x509.Certificate, error) {
	t, now := *profile.template, fault.Now().Truncate(time.Second)
	t.NotBefore, t.NotAfter = now.Add(-backdate), now.Add(profile.lifetime)
	cert, err := p.create(&t, key)
	if err != nil || p.HostKey == nil {
		return cert, err
	}
	endorsed, err := p.HostKey.endorse(cert)
	if err != nil {
		return nil, err
	}
	t.ExtraExtensions = append(slices.Clip(t.ExtraExtensions), endorsed)
	return p.create(&t, key)
}

func (p Pair) create(t *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, t, p.Cert(), key, p.Key)
	if err != nil {
		return nil, fmt.Errorf("issuing a certificate for %s: %w", t.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}

// Current reports whether p signed cert to this profile, and over a third of its lifetime is left.
func (p Pair) Current(cert *x509.Certificate, profile Profile) bool {
	for _, ip := range profile.template.IPAddresses {
		if cert.VerifyHostname(ip.String()) != nil {
			return false
		}
	}
	for _, name := range profile.template.DNSNames {
		if !slices.Contains(cert.DNSNames, name) {
			return false
		}
	}
	for _, e := range profile.template.ExtraExtensions {
		if e.Critical && !bytes.Equal(extensionOf(cert, e.Id), e.Value) {
			return false
		}
	}
	now := fault.Now()
	return cert.CheckSignatureFrom(p.Cert()) == nil && cert.Subject.String() == profile.template.Subject.String() &&
		lifetime(cert) == profile.lifetime.Truncate(time.Second) && !now.Before(cert.NotBefore) && now.Before(RenewsAt(cert))
}

func lifetime(cert *x509.Certificate) time.Duration {
	return cert.NotAfter.Sub(cert.NotBefore.Add(backdate))
}

// RenewsAt returns when two thirds of the lifetime have passed, for a certificate that this package issued.
func RenewsAt(cert *x509.Certificate) time.Time { return cert.NotAfter.Add(-lifetime(cert) / 3) }

// Expired reports whether the certificate has expired.
func Expired(cert *x509.Certificate) bool { return fault.Now().After(cert.NotAfter) }

// SameKey reports whether two certificates are for one key.
func SameKey(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// Verify returns the verified chain from the first certificate to the root, if it is valid now for that usage.
func Verify(chain []*x509.Certificate, root *x509.Certificate, usage x509.ExtKeyUsage) ([]*x509.Certificate, error) {
	opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: fault.Now(), KeyUsages: []x509.ExtKeyUsage{usage}}
	opts.Roots.AddCert(root)
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	// Identify reads the limits, so here they are no reason to refuse the certificate.
	leaf := *chain[0]
	leaf.UnhandledCriticalExtensions = slices.DeleteFunc(slices.Clone(leaf.UnhandledCriticalExtensions), oidLimits.Equal)
	chains, err := leaf.Verify(opts)
	if err != nil {
		return nil, err
	}
	return chains[0], nil
}
