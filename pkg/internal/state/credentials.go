package state

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// OwnClientName is the common name of the client certificate that each host keeps for its kube-apiserver.
const OwnClientName = "kube-apiserver"

// Fingerprint names a certificate or a public key by its DER.
func Fingerprint(der []byte) string {
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:])
}

// Limits say what a client certificate may do. The zero value is no limit.
type Limits struct {
	// Prefixes are those of the keys that it may use. Without any, it may use all.
	Prefixes []string `json:"prefixes,omitempty"`
	ReadOnly bool     `json:"readOnly,omitempty"`
	// SnapshotOnly lets it take snapshots, and use no key.
	SnapshotOnly bool `json:"snapshotOnly,omitempty"`
}

// Any reports whether there is a limit.
func (l Limits) Any() bool { return len(l.Prefixes) > 0 || l.ReadOnly || l.SnapshotOnly }

// Certificate is a leaf certificate, without anything that is secret.
type Certificate struct {
	// Name is its common name. A host's issuer can write any name there, so it proves nothing.
	Name string `json:"name"`
	// Key, Root and IssuerKey are fingerprints. Issuer is the host that signed it, and is empty if the root did.
	Key       string    `json:"key"`
	Root      string    `json:"root"`
	Issuer    string    `json:"issuer,omitempty"`
	IssuerKey string    `json:"issuerKey,omitempty"`
	IssuedAt  time.Time `json:"issuedAt"`
	NotAfter  time.Time `json:"notAfter"`
	Limits    Limits    `json:"limits,omitzero"`
}

// Holds says in a clause that the certificate keeps its issuer from being revoked.
func (c Certificate) Holds() string {
	return fmt.Sprintf(`it has issued a certificate for %q, which is valid until %s; revoke that name, and issue another`, c.Name, c.NotAfter.Format(time.DateOnly))
}

// Sighting is a consumer's certificate that a member has let in.
type Sighting struct {
	Certificate
	// IssuerGeneration is that of the host that signed it.
	IssuerGeneration int        `json:"issuerGeneration,omitempty"`
	LastUsed         time.Time  `json:"lastUsed,omitzero"`
	From             netip.Addr `json:"from,omitzero"`
	Connected        bool       `json:"connected,omitempty"`
}

// Client is a certificate that opens etcd's client port, with what one host knows of its use.
type Client struct {
	Sighting
	// Connections has the address of each of its connections to the host's member.
	Connections []netip.Addr `json:"connections,omitempty"`
	// Unrecorded means that it is listed only while it is connected, as an administrator and a host's own kube-apiserver are.
	Unrecorded bool `json:"unrecorded,omitempty"`
}

// ClientsOf returns those certificates as clients without a connection.
func ClientsOf(seen []Sighting) (clients []Client) {
	for _, s := range seen {
		clients = append(clients, Client{Sighting: s})
	}
	return clients
}

// Revocation ends the certificates that were issued under one name, or to the administrator, up to a time.
type Revocation struct {
	Name  string    `json:"name,omitempty"`
	Admin bool      `json:"admin,omitempty"`
	Until time.Time `json:"until"`
	// Except is the fingerprint of a key whose certificate stays valid.
	Except string `json:"except,omitempty"`
}

// Covers reports whether the certificate of a consumer, or with admin of an administrator, is revoked.
func (r Revocation) Covers(c Certificate, admin bool) bool {
	return r.Admin == admin && (admin || r.Name == c.Name) && !c.IssuedAt.After(r.Until) && c.Key != r.Except
}

// WithRevocation returns d with r in place of an earlier one for the same name. What that one covered stays revoked.
func (d ClusterState) WithRevocation(r Revocation) ClusterState {
	d.Revocations = slices.Clone(d.Revocations)
	i := slices.IndexFunc(d.Revocations, func(old Revocation) bool { return old.Admin == r.Admin && old.Name == r.Name })
	if i < 0 {
		d.Revocations = append(d.Revocations, r)
		return d
	}
	if d.Revocations[i].Until.After(r.Until) {
		r.Until = d.Revocations[i].Until
	}
	d.Revocations[i] = r
	return d
}

// RootRotation is in the cluster state from when the hosts begin to accept a new root, until they stop presenting the old one's chain.
type RootRotation struct {
	// From and To are the two roots, in DER.
	From []byte `json:"from"`
	To   []byte `json:"to"`
	// Issuers are the hosts' issuers, certified again by the new root.
	Issuers []RecertifiedIssuer `json:"issuers,omitempty"`
}

// RecertifiedIssuer has the name and the key of an issuer under the old root, so that a leaf verifies under both.
type RecertifiedIssuer struct {
	// Key is the fingerprint of its public key.
	Key  string `json:"key"`
	Cert []byte `json:"cert"`
}

// Recertifies reports whether the issuer with that key is among them. A nil rotation has none.
func (r *RootRotation) Recertifies(key string) bool {
	return r != nil && slices.ContainsFunc(r.Issuers, func(i RecertifiedIssuer) bool { return i.Key == key })
}

// Switched reports whether a rotation has got so far that only its new root is accepted.
func (d ClusterState) Switched() bool {
	return d.Rotation != nil && d.Root == Fingerprint(d.Rotation.To)
}

// Trust is what a host's files say of the roots, as fingerprints.
type Trust struct {
	// Accepts lists the roots that it lets in, and Presents those that its leaves lead to.
	Accepts  []string `json:"accepts,omitempty"`
	Presents []string `json:"presents,omitempty"`
	// Consent is the new root to which the host's own root user has just consented.
	Consent string `json:"consent,omitempty"`
}

// Consent lets a new root in without the admin bundle, once a majority of the nodes have one.
type Consent struct {
	Root  string    `json:"root"`
	Until time.Time `json:"until"`
}

// Access is the part of a cluster state that says who is let in. Members also ask each other for it.
type Access struct {
	Cluster     Identity      `json:"cluster"`
	Term        uint64        `json:"term"`
	Version     uint64        `json:"version"`
	Hosts       []Enrolment   `json:"hosts"`
	Revocations []Revocation  `json:"revocations,omitempty"`
	Retired     []Credential  `json:"retired,omitempty"`
	Root        string        `json:"root,omitempty"`
	Rotation    *RootRotation `json:"rotation,omitempty"`
}

// Access extracts it.
func (d ClusterState) Access() Access {
	return Access{d.Cluster, d.Term, d.Version, d.Hosts, d.Revocations, d.Retired(), d.Root, d.Rotation}
}

// Newer orders as ClusterState.Newer does.
func (a Access) Newer(than Access) bool {
	return ClusterState{Cluster: a.Cluster, Term: a.Term, Version: a.Version}.Newer(ClusterState{Cluster: than.Cluster, Term: than.Term, Version: than.Version})
}
