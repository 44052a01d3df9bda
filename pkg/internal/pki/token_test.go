package pki_test

import (
	"crypto/rand"
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestATokenLetsInOnlyTheKeysThatTheClusterHasEnrolled(t *testing.T) {
	root := must(pki.NewRoot("prod"))
	token := issue(root, pki.Token("prod", state.Token{ID: "t", Uses: 3}))
	as := func(host string, generation int) pki.Pair {
		issuer := token
		issuer.HostKey = &pki.HostKey{Host: host, Generation: generation, Key: must(pki.NewKey())}
		return issuer
	}
	joined, left := as("cp-1", 1), as("cp-2", 1)
	access := pki.Access{Hosts: []state.Enrolment{
		{Name: "cp-1", IssuerGeneration: 1, Key: joined.HostKey.Fingerprint()},
		state.Enrolment{Name: "cp-2", IssuerGeneration: 1, Key: left.HostKey.Fingerprint()}.Revoked(),
		{Name: "named", IssuerGeneration: 1},
	}}
	// The holder of the token and of kube-apiserver's key signs that leaf again as a host's, with its endorsement.
	client := issue(joined, pki.Client("kube-apiserver", time.Hour))
	forged := *client.Cert()
	forged.RawSubject, forged.ExtraExtensions = hostLeaf(joined, "cp-1").Cert().RawSubject, forged.Extensions
	raised := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, &forged, token.Cert(), client.Key.Public(), token.Key))))

	for name, c := range map[string]struct {
		chain []*x509.Certificate
		want  pki.Role
	}{
		"the host that joined":            {hostLeaf(joined, "cp-1").Chain, pki.RoleHost},
		"its kube-apiserver":              {client.Chain, pki.RoleClient},
		"its leaf that claims admin":      {issue(joined, pki.Admin("prod")).Chain, pki.RoleClient},
		"its client leaf, made a host's":  {chain: []*x509.Certificate{raised, token.Cert()}},
		"the token itself":                {chain: token.Chain},
		"a leaf that nobody has endorsed": {chain: hostLeaf(token, "cp-1").Chain},
		"another key under its name":      {chain: hostLeaf(as("cp-1", 1), "cp-1").Chain},
		"another key under a named host":  {chain: hostLeaf(as("named", 9), "named").Chain},
		"a machine that has not joined":   {chain: hostLeaf(as("cp-9", 1), "cp-9").Chain},
		"a host that has left":            {chain: hostLeaf(left, "cp-2").Chain},
	} {
		id, err := pki.Identify(append(slices.Clip(c.chain), root.Cert()), "prod")
		if err != nil || access.Check(id) != nil {
			id.Role = 0
		}
		if id.Role != c.want {
			t.Errorf("%s is let in as %s, want %s", name, id.Role, c.want)
		}
	}

	key := must(pki.NewKey())
	if _, err := root.Grant(must(as("cp-1", 1).RequestIssuer(key)), "prod", "cp-1", access); err == nil {
		t.Error("a key that is not enrolled gets the host's next issuer")
	}
	if _, err := joined.Successor(must(root.Grant(must(joined.RequestIssuer(key)), "prod", "cp-1", access)), key, root.Cert()); err != nil {
		t.Errorf("the host cannot change to an issuer of its own: %v", err)
	}
}
