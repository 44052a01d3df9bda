package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// CredentialKind says what a Retirement ends.
type CredentialKind string

// The kinds of credential.
const (
	CredentialBundle CredentialKind = "bundle"      // all that a host has
	CredentialIssuer CredentialKind = "issuer"      // one issuer of a host, and all that it signed
	CredentialLeaf   CredentialKind = "certificate" // one key of a host, or of the administrator
)

// Credential names something that opens a port.
type Credential struct {
	Kind CredentialKind `json:"kind"`
	// Host is empty for the administrator.
	Host string `json:"host,omitempty"`
	// Key is a fingerprint. An issuer without one is the present issuer of a host that has missed its rotation.
	Key string `json:"key,omitempty"`
}

// Covers reports whether the certificate depends on the credential.
func (c Credential) Covers(cert Certificate) bool {
	return c.Host == cert.Issuer && (c.Kind == CredentialBundle || c.Key != "" && (c.Key == cert.Key || c.Key == cert.IssuerKey))
}

func (c Credential) String() string {
	switch {
	case c.Kind == CredentialBundle:
		return "the bundle of " + c.Host
	case c.Host == "":
		return fmt.Sprintf("the former admin certificate %.12s", c.Key)
	case c.Key == "":
		return "the issuer of " + c.Host
	}
	return fmt.Sprintf("the former %s %.12s of %s", c.Kind, c.Key, c.Host)
}

// Retirement is a credential that has been replaced, or whose host has done its work. It is revoked once nothing depends on it.
type Retirement struct {
	Credential
	// NotAfter is when it expires, and the entry can go.
	NotAfter time.Time `json:"notAfter,omitzero"`
	// Consumers are the certificates that are known to have been issued from it, and Token is set if it is a token's issuer.
	Consumers []Certificate `json:"consumers,omitempty"`
	Token     Token         `json:"token,omitzero"`
	Revoked   bool          `json:"revoked,omitempty"`
}

// Use is what one port knows of a credential that is retiring.
type Use struct {
	Credential
	// Idle is how long the port has watched it go unused. While something depends on it, Holder says what in a clause.
	Idle   time.Duration `json:"idle,omitempty"`
	Holder string        `json:"holder,omitempty"`
}

// Retirement returns the credential's entry.
func (d ClusterState) Retirement(c Credential) (Retirement, bool) {
	if i := slices.IndexFunc(d.Retirements, func(r Retirement) bool { return r.Credential == c }); i >= 0 {
		return d.Retirements[i], true
	}
	return Retirement{Credential: c}, false
}

// Knows reports whether the state has nothing to learn from that entry.
func (d ClusterState) Knows(r Retirement) bool {
	known, listed := d.Retirement(r.Credential)
	lacks := func(cert Certificate) bool {
		return !slices.ContainsFunc(known.Consumers, func(c Certificate) bool { return c.Key == cert.Key })
	}
	return listed && (known.Revoked || !slices.ContainsFunc(r.Consumers, lacks)) || d.Enrolment(r.Host).Gone
}

// WithRetirement returns d with that entry added or replaced.
func (d ClusterState) WithRetirement(r Retirement) ClusterState {
	d = d.WithoutRetirements(func(old Retirement) bool { return old.Credential == r.Credential })
	d.Retirements = append(d.Retirements, r)
	return d
}

// WithoutRetirements returns d without the entries that match.
func (d ClusterState) WithoutRetirements(match func(Retirement) bool) ClusterState {
	if d.Retirements = slices.DeleteFunc(slices.Clone(d.Retirements), match); len(d.Retirements) == 0 {
		d.Retirements = nil
	}
	return d
}

// Retiring lists the credentials that still work, and are to end. The bootstrap host's bundle is one from the end of the install on.
func (d ClusterState) Retiring() []Retirement {
	retiring := d.WithoutRetirements(func(r Retirement) bool { return r.Revoked || r.Kind == CredentialBundle }).Retirements
	if d.Installed && slices.ContainsFunc(d.Hosts, func(e Enrolment) bool { return e.Name == api.BootstrapName && !e.Gone }) {
		bundle, _ := d.Retirement(Credential{Kind: CredentialBundle, Host: api.BootstrapName})
		retiring = append(retiring, bundle)
	}
	return retiring
}

// Retired lists the credentials that have been revoked one by one.
func (d ClusterState) Retired() (retired []Credential) {
	for _, r := range d.Retirements {
		if r.Revoked {
			retired = append(retired, r.Credential)
		}
	}
	return retired
}
