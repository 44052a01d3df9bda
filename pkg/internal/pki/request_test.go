package pki_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func TestAGrantKeepsTheNameAndTheGeneration(t *testing.T) {
	root, key := must(pki.NewRoot("prod")), must(pki.NewKey())
	old := issue(root, pki.Issuer("prod", "cp-1", 3))
	cert := must(root.Grant(must(old.RequestIssuer(key)), "prod", "cp-1", pki.Access{}))
	next, err := old.Successor(cert, key, root.Cert())
	if err != nil {
		t.Fatal(err)
	}
	id, err := pki.Identify(append(hostLeaf(next, "cp-1").Chain, root.Cert()), "prod")
	if id.Role != pki.RoleHost || id.Host != "cp-1" || id.IssuerGeneration != 3 || err != nil || pki.SameKey(cert, old.Cert()) {
		t.Errorf("got %+v, %v; want cp-1 in generation 3, with a new key", id, err)
	}

	for name, bad := range map[string]pki.Pair{
		"another key":        {Chain: next.Chain, Key: must(pki.NewKey())},
		"another root":       issue(must(pki.NewRoot("prod")), pki.Issuer("prod", "cp-1", 3)),
		"another host":       issue(root, pki.Issuer("prod", "cp-2", 3)),
		"another generation": issue(root, pki.Issuer("prod", "cp-1", 2)),
	} {
		if _, err := old.Successor(bad.Cert(), bad.Key, root.Cert()); err == nil {
			t.Errorf("an issuer of %s is taken", name)
		}
	}
}

func TestOnlyAHostsOwnIssuerCanRequestANewOne(t *testing.T) {
	root, key := must(pki.NewRoot("prod")), must(pki.NewKey())
	requestBy := func(p pki.Pair) pki.IssuerRequest { return must(p.RequestIssuer(key)) }
	for want, request := range map[string]pki.IssuerRequest{
		"no readable certificate":          nil,
		"not of this cluster":              requestBy(issue(must(pki.NewRoot("prod")), pki.Issuer("prod", "cp-1", 1))),
		`not "prod"`:                       requestBy(issue(root, pki.Issuer("test", "cp-1", 1))),
		"not signed by the issuer of cp-1": requestBy(issue(root, pki.Issuer("prod", "cp-2", 1))),
		"not signed by the issuer":         {issue(root, pki.Client("cp-1", time.Hour)).Cert().Raw},
	} {
		if _, err := root.Grant(request, "prod", "cp-1", pki.Access{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
