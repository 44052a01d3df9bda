// Package pki issues and renews the cluster's certificates, and identifies the peer of a TLS connection. Every port and client uses it.
package pki

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Role is what a certificate may do.
type Role int

// The roles.
const (
	RoleClient Role = iota + 1 // the etcd client port
	RoleHost                   // also the peer and agent ports
	RoleAdmin                  // the client and agent ports, and enrolling hosts
)

func (r Role) String() string {
	return [...]string{"unknown", "client", "host", "admin"}[r]
}

// The organizations that mark a certificate's purpose.
const (
	orgIssuer = "etcdpivot:issuer"
	orgHost   = "etcdpivot:host"
	orgAdmin  = "etcdpivot:admin"
	orgClient = "etcdpivot:client"
)

// Identity is who is at the other end of a connection.
type Identity struct {
	Role Role
	// Host and IssuerGeneration identify the issuer. They are empty for a certificate that the root signed.
	Host             string
	IssuerGeneration int
	// Key and Token are set if the issuer is a token's. Host is then only a claim, until Access has checked Key.
	Key   string
	Token state.Token
	// IssuerKey is the fingerprint of the issuer's key.
	IssuerKey string
	Leaf      state.Certificate
	// Consumer means a client other than a host's own kube-apiserver, whose certificate the host renews.
	Consumer bool
}

// IdentityOf returns that of a consumer's certificate that has been seen or issued.
func IdentityOf(s state.Sighting) Identity {
	return Identity{Role: RoleClient, Host: s.Issuer, IssuerGeneration: s.IssuerGeneration, IssuerKey: s.IssuerKey, Leaf: s.Certificate, Consumer: true}
}

// foreign marks the error for another cluster's certificate.
type foreign struct{ error }

// IsForeign reports whether err refuses a certificate as another cluster's.
func IsForeign(err error) bool {
	_, otherName := errors.AsType[foreign](err)
	_, otherRoot := errors.AsType[x509.UnknownAuthorityError](err)
	return otherName || otherRoot
}

// HasOtherRoot reports whether a handshake failed because a host of a cluster of that name and this end trust different roots.
func HasOtherRoot(err error, cluster string) bool {
	if unknown, is := errors.AsType[x509.UnknownAuthorityError](err); is && unknown.Cert != nil {
		return slices.Contains(slices.Concat(unknown.Cert.Subject.OrganizationalUnit, unknown.Cert.Issuer.OrganizationalUnit), cluster)
	}
	// A host sends an alert only after this end has accepted its certificate.
	alert, is := errors.AsType[*net.OpError](err)
	return is && alert.Op == "remote error"
}

// Identify reads a verified chain, leaf first. A host's issuer can write any name into a leaf, so only the certificate
// that the root signed is trusted. A leaf can only lower its own role.
func Identify(chain []*x509.Certificate, cluster string) (Identity, error) {
	id, err := identifySigner(chain, cluster)
	if err != nil {
		return Identity{}, err
	}
	leaf := chain[0]
	id.Leaf = state.Certificate{
		Name: leaf.Subject.CommonName, Key: KeyOf(leaf), Root: state.Fingerprint(chain[len(chain)-1].Raw), Issuer: id.Host, IssuerKey: id.IssuerKey,
		IssuedAt: issuedAt(leaf), NotAfter: leaf.NotAfter.UTC(),
	}
	if extensionOf(leaf, oidLimits) != nil {
		id.Role = RoleClient
		if id.Leaf.Limits, err = readExtension[state.Limits](leaf, oidLimits); err != nil || !id.Leaf.Limits.Any() {
			return Identity{}, errors.New("the certificate has limits that this etcdpivot cannot read")
		}
	}
	own := id.Host != "" && id.Leaf.Name == state.OwnClientName && extensionOf(leaf, oidIssuedAt) == nil
	id.Consumer = id.Role == RoleClient && !own
	return id, nil
}

func identifySigner(chain []*x509.Certificate, cluster string) (Identity, error) {
	if len(chain) < 2 {
		return Identity{Role: RoleClient}, nil
	}
	leaf, signedByRoot := chain[0], chain[len(chain)-2]
	// An issuer can also present itself as the leaf, and must not escape its revocation that way.
	isIssuer := hasOrganization(signedByRoot, orgIssuer)
	isAdmin := len(chain) == 2 && hasOrganization(leaf, orgAdmin)
	if !isIssuer && !isAdmin {
		return Identity{Role: RoleClient}, nil
	}
	// Two clusters may share an externally provided root.
	if other := signedByRoot.Subject.OrganizationalUnit; !slices.Equal(other, []string{cluster}) {
		return Identity{}, foreign{fmt.Errorf("the certificate is for cluster %q, not %q", other, cluster)}
	}
	if isAdmin {
		return Identity{Role: RoleAdmin}, nil
	}
	id := Identity{Role: RoleClient, Host: signedByRoot.Subject.CommonName, IssuerGeneration: IssuerGeneration(signedByRoot), IssuerKey: KeyOf(signedByRoot)}
	if hasOrganization(leaf, orgHost) {
		id.Role = RoleHost
	}
	if id.Host == state.TokenIssuer {
		return id.withEndorsement(leaf, signedByRoot)
	}
	return id, nil
}

// issuedAt falls back on NotBefore for a certificate of the first release, or of another user of the root.
func issuedAt(leaf *x509.Certificate) time.Time {
	if exact, err := readExtension[time.Time](leaf, oidIssuedAt); err == nil {
		return exact.UTC()
	}
	if hasOrganization(leaf, orgClient) || hasOrganization(leaf, orgAdmin) {
		return leaf.NotBefore.Add(backdate).UTC()
	}
	return leaf.NotBefore.UTC()
}

// KeyOf returns the fingerprint of a certificate's public key.
func KeyOf(cert *x509.Certificate) string { return state.Fingerprint(cert.RawSubjectPublicKeyInfo) }

// String says who it is, for the audit trail.
func (id Identity) String() string {
	switch id.Role {
	case RoleHost:
		return "host " + id.Host
	case RoleAdmin:
		return fmt.Sprintf("admin, key %.12s", id.Leaf.Key)
	}
	return fmt.Sprintf("client %s, key %.12s, issued by %s", id.Leaf.Name, id.Leaf.Key, cmp.Or(id.Host, "the root"))
}

// IsHost reports whether a server that has been verified presented a host's certificate, of whatever cluster.
func IsHost(presented []*x509.Certificate) bool {
	return len(presented) > 1 && hasOrganization(presented[0], orgHost) && hasOrganization(presented[1], orgIssuer)
}

// ClusterOf names the cluster of an issuer or of the administrator's certificate.
func ClusterOf(signedByRoot *x509.Certificate) string {
	return strings.Join(signedByRoot.Subject.OrganizationalUnit, ",")
}

// IssuerGeneration counts how often the issuer of this host name has been replaced.
func IssuerGeneration(issuer *x509.Certificate) int {
	generation, _ := strconv.Atoi(issuer.Subject.SerialNumber)
	return generation
}

func hasOrganization(c *x509.Certificate, org string) bool {
	return slices.Contains(c.Subject.Organization, org)
}
