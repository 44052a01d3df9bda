package state

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

const (
	// TokenIssuer is the common name of every token's issuer. No host can have it as its name.
	TokenIssuer = "etcdpivot:token"
	// tokenMemory is how long an expired token stays listed. A leader whose clock is behind must not count its uses anew.
	tokenMemory = 30 * 24 * time.Hour
)

// Token is what the cluster knows of a join token. The root signs the first four fields into the token's issuer.
type Token struct {
	ID string `json:"id"`
	// Lineage is zero if the token was made before its cluster.
	Lineage api.ID    `json:"lineage,omitempty"`
	Expires time.Time `json:"expires"`
	Uses    int       `json:"uses"`

	Used    int  `json:"used,omitempty"`
	Revoked bool `json:"revoked,omitempty"`
}

// Applicant is a machine that asks to be enrolled. The agent takes all but Address from its certificate.
type Applicant struct {
	Token Token  `json:"token"`
	Name  string `json:"name"`
	// Key is the fingerprint of the key that it has drawn.
	Key     string      `json:"key"`
	Address netip.Addr  `json:"address,omitzero"`
	Sender  SenderLevel `json:"understands"`
}

// TokenFile is the content of a join token.
type TokenFile struct {
	// Root and Issuer are certificates in DER, and Key is the issuer's, in PKCS #8.
	Root   []byte `json:"root"`
	Issuer []byte `json:"issuer"`
	Key    []byte `json:"key"`
	// Join lists where an agent may answer, on Port.
	Join []string `json:"join"`
	Port uint16   `json:"port"`
	// Assets is paths.assets, where a join that was cut short has left its key.
	Assets string `json:"assets"`
}

// Token returns the cluster's record of the token, or t itself if there is none.
func (d ClusterState) Token(t Token) Token {
	if i := slices.IndexFunc(d.Tokens, func(known Token) bool { return known.ID == t.ID }); i >= 0 {
		return d.Tokens[i]
	}
	return t
}

// WithToken returns d with that token added or replaced, and without those that expired long ago.
func (d ClusterState) WithToken(t Token, now time.Time) ClusterState {
	d.Tokens = slices.DeleteFunc(slices.Clone(d.Tokens), func(old Token) bool { return old.ID != t.ID && now.Sub(old.Expires) > tokenMemory })
	if i := slices.IndexFunc(d.Tokens, func(old Token) bool { return old.ID == t.ID }); i >= 0 {
		d.Tokens[i] = t
	} else {
		d.Tokens = append(d.Tokens, t)
	}
	return d
}

// EnrolledWith returns the host that joined with that key.
func (d ClusterState) EnrolledWith(key string) (Enrolment, bool) {
	if i := slices.IndexFunc(d.Hosts, func(e Enrolment) bool { return e.Key == key && key != "" }); i >= 0 {
		return d.Hosts[i], true
	}
	return Enrolment{}, false
}

// CheckApplicant refuses a token that cannot be used. A machine that has been enrolled may finish its join whatever has become of the token.
func (d ClusterState) CheckApplicant(a Applicant, now time.Time) error {
	const cure = `make a new one with "etcdpivot token create"`
	_, enrolled := d.EnrolledWith(a.Key)
	switch t := d.Token(a.Token); {
	case !d.Cluster.Known():
		return fail.NotYet.Errorf("the cluster has not been founded yet")
	case t.Lineage != 0 && t.Lineage != d.Cluster.Lineage:
		return fail.Denied.Errorf("the token %s is for the cluster that was founded as %s, not as %s; %s", t.ID, t.Lineage, d.Cluster.Lineage, cure)
	case enrolled:
	case d.Config.Replicas == 0:
		return ErrNoReplicas
	case /* guard: token-revoked */ t.Revoked:
		return fail.Denied.Errorf("the token %s has been revoked; %s", t.ID, cure)
	case /* guard: token-expired */ now.After(t.Expires):
		return fail.Denied.Errorf("the token %s expired at %s; %s", t.ID, t.Expires.Format(time.RFC3339), cure)
	case /* guard: token-counted */ t.Used >= t.Uses:
		return fail.Denied.Errorf("the token %s is used up (%d of %d); %s", t.ID, t.Used, t.Uses, cure)
	}
	return nil
}

// Live reports whether a machine could join with the token now.
func (t Token) Live(now time.Time) bool {
	return !t.Revoked && !now.After(t.Expires) && t.Used < t.Uses
}

// ErrNoReplicas refuses tokens and "leave" in a cluster whose config names every node.
var ErrNoReplicas error = problem.NoReplicas.New("the config has no replicas, so its list of nodes is the cluster")

// WithTokensRevoked returns d with every token ended. They stay listed, or each would count as unused again.
func (d ClusterState) WithTokensRevoked() ClusterState {
	d.Tokens = slices.Clone(d.Tokens)
	for i := range d.Tokens {
		d.Tokens[i].Revoked = true
	}
	return d
}

// Standby returns the host that waits for a place.
func (d ClusterState) Standby() (Enrolment, bool) {
	if i := slices.IndexFunc(d.Hosts, func(e Enrolment) bool { return e.Standby }); i >= 0 {
		return d.Hosts[i], true
	}
	return Enrolment{}, false
}

// Vacancies counts the places that no node has.
func (d ClusterState) Vacancies() int { return d.Config.NodeCount() - len(d.Config.Nodes) }

// ConfigWith returns the config with that host as a further node. Under machineNetworks a node finds its own address.
func (d ClusterState) ConfigWith(e Enrolment) api.Cluster {
	cfg, node := d.Config, api.Node{Name: e.Name}
	if len(cfg.MachineNetworks) == 0 {
		node.Address = e.Address
	}
	cfg.Nodes = append(slices.Clip(cfg.Nodes), node)
	return cfg
}

// WithVacancyFilled returns d with the standby as a node, if there is a place for it.
func (d ClusterState) WithVacancyFilled() ClusterState {
	if e, waits := d.Standby(); waits && /* guard: vacancy */ d.Vacancies() > 0 {
		return d.WithConfig(d.ConfigWith(e))
	}
	return d
}
