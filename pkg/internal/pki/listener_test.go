package pki_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// must unwraps a step of the set-up that is not under test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func issue(by pki.Pair, profile pki.Profile) pki.Pair { return must(by.Issue(profile, nil)) }

func hostLeaf(issuer pki.Pair, name string) pki.Pair {
	return issue(issuer, pki.Host(name, netip.Addr{}, time.Hour))
}

func credentials(t *testing.T, root, own pki.Pair) pki.Credentials {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "own.pem")
	creds := pki.Credentials{Cluster: "prod", CA: filepath.Join(dir, "ca.crt"), Own: pki.Files{Cert: file, Key: file}}
	if err := errors.Join(creds.Own.Save(own), os.WriteFile(creds.CA, pki.EncodeCerts(root.Cert()), 0o600)); err != nil {
		t.Fatal(err)
	}
	return creds
}

// port tells each connection that it accepts who it is, and then echoes.
type port struct {
	*pki.Listener
	access     atomic.Pointer[pki.Access]
	stockPeers atomic.Pointer[[]netip.Addr]
}

func listen(t *testing.T, creds pki.Credentials, roles ...pki.Role) *port {
	p := &port{}
	p.access.Store(secondHostAt(2))
	p.stockPeers.Store(&[]netip.Addr{})
	p.Listener = must(pki.Listen(must(net.Listen("tcp", "127.0.0.1:0")), pki.Policy{
		Credentials: creds, Roles: roles, TLS: func() api.TLS { return api.TLS{} }, Check: func(id pki.Identity) error { return p.access.Load().Check(id) },
		StockPeers: func() []netip.Addr { return *p.stockPeers.Load() },
	}))
	// Accept ends after the last handshake, which thus cannot log into the next test's audit trail.
	var accepting sync.WaitGroup
	t.Cleanup(accepting.Wait)
	t.Cleanup(p.Refuse)
	accepting.Go(func() {
		for conn, err := p.Accept(); err == nil; conn, err = p.Accept() {
			go func() {
				defer conn.Close()
				id := conn.RemoteAddr().(*pki.Peer).Identity
				fmt.Fprintf(conn, "%s:%s\n", id.Role, id.Host)
				_, _ = io.Copy(conn, conn)
			}()
		}
	})
	return p
}

const refused = "refused"

// greet connects with that pair, or with no certificate if it is zero, and returns who the port takes it for.
func (p *port) greet(t *testing.T, as pki.Pair) (net.Conn, string) {
	cert := tls.Certificate{PrivateKey: as.Key}
	for _, c := range as.Chain {
		cert.Certificate = append(cert.Certificate, c.Raw)
	}
	conn := tls.Client(must(net.Dial("tcp", p.Addr().String())), &tls.Config{
		InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil },
	})
	t.Cleanup(func() { conn.Close() })
	who := refused
	_, _ = fmt.Fscanln(conn, &who)
	return conn, who
}

func echoes(conn net.Conn) bool {
	_, _ = conn.Write([]byte{1})
	_, err := conn.Read(make([]byte, 1))
	return err == nil
}

func TestWhoIsLetIn(t *testing.T) {
	root, strangers := must(pki.NewRoot("prod")), must(pki.NewRoot("prod"))
	cp1, revoked := issue(root, pki.Issuer("prod", "cp-1", 1)), issue(root, pki.Issuer("prod", "cp-2", 1))
	sibling := issue(root, pki.Issuer("test", "cp-1", 1))
	nested := hostLeaf(issue(cp1, pki.Issuer("prod", "cp-3", 9)), "cp-3")
	nested.Chain = append(nested.Chain, cp1.Cert())

	creds := credentials(t, root, hostLeaf(cp1, "cp-1"))
	client := listen(t, creds, pki.RoleClient, pki.RoleHost, pki.RoleAdmin)
	agent := listen(t, creds, pki.RoleHost, pki.RoleAdmin)
	peer := listen(t, creds, pki.RoleHost)
	for _, tc := range []struct {
		name                string
		as                  pki.Pair
		client, agent, peer string
	}{
		{"a host", hostLeaf(cp1, "cp-1"), "host:cp-1", "host:cp-1", "host:cp-1"},
		{"a host under another's name", hostLeaf(cp1, "cp-3"), "host:cp-1", "host:cp-1", "host:cp-1"},
		{"a host issued again", hostLeaf(issue(root, pki.Issuer("prod", "cp-2", 2)), "cp-2"), "host:cp-2", "host:cp-2", "host:cp-2"},
		{"the administrator", issue(root, pki.Admin("prod")), "admin:", "admin:", refused},
		{"kube-apiserver", issue(cp1, pki.Client("kube-apiserver", time.Hour)), "client:cp-1", refused, refused},
		{"an admin made by a host", issue(cp1, pki.Admin("prod")), "client:cp-1", refused, refused},
		{"a host without an issuer", hostLeaf(root, "cp-1"), "client:", refused, refused},
		{"a host's issuer itself", cp1, "client:cp-1", refused, refused},
		{"an issuer made by a host", nested, refused, refused, refused},
		{"no certificate", pki.Pair{}, refused, refused, refused},
		{"expired", issue(cp1, pki.Host("cp-1", netip.Addr{}, -time.Hour)), refused, refused, refused},
		{"revoked", hostLeaf(revoked, "cp-1"), refused, refused, refused},
		{"a revoked host's client", issue(revoked, pki.Client("kube-apiserver", time.Hour)), refused, refused, refused},
		{"a revoked issuer itself", revoked, refused, refused, refused},
		{"another root's host", hostLeaf(issue(strangers, pki.Issuer("prod", "cp-1", 1)), "cp-1"), refused, refused, refused},
		{"another root's admin", issue(strangers, pki.Admin("prod")), refused, refused, refused},
		{"another cluster's host, same root", hostLeaf(sibling, "cp-1"), refused, refused, refused},
		{"another cluster's issuer, same root", sibling, refused, refused, refused},
		{"another cluster's admin, same root", issue(root, pki.Admin("test")), refused, refused, refused},
	} {
		var got [3]string
		for i, p := range []*port{client, agent, peer} {
			_, got[i] = p.greet(t, tc.as)
		}
		if want := [3]string{tc.client, tc.agent, tc.peer}; got != want {
			t.Errorf("%s on the client, agent and peer ports: got %v, want %v", tc.name, got, want)
		}
	}
}

func TestCutRevokedSparesTheOthers(t *testing.T) {
	root := must(pki.NewRoot("prod"))
	cp1, cp2 := hostLeaf(issue(root, pki.Issuer("prod", "cp-1", 1)), "cp-1"), hostLeaf(issue(root, pki.Issuer("prod", "cp-2", 2)), "cp-2")
	p := listen(t, credentials(t, root, cp1), pki.RoleHost)
	stays, _ := p.greet(t, cp1)
	goes, _ := p.greet(t, cp2)
	expect := func(after string, want [2]bool) {
		if got := [2]bool{echoes(stays), echoes(goes)}; got != want {
			t.Errorf("after %s, open: %v, want %v", after, got, want)
		}
	}
	p.CutRevoked()
	expect("no revocation", [2]bool{true, true})
	p.access.Store(secondHostAt(3))
	p.CutRevoked()
	expect("revoking cp-2", [2]bool{true, false})
	p.CutAll()
	expect("CutAll", [2]bool{false, false})
}

func TestClientAcceptsOnlyAHostOfItsCluster(t *testing.T) {
	root, strangers := must(pki.NewRoot("prod")), must(pki.NewRoot("prod"))
	admin := credentials(t, root, issue(root, pki.Admin("prod")))
	cfg := must(admin.ClientTLS(secondHostAt(2).Check))
	server := credentials(t, root, root)
	p := listen(t, server, pki.RoleAdmin)
	for want, as := range map[string]pki.Pair{
		"<nil>":               hostLeaf(issue(root, pki.Issuer("prod", "cp-1", 1)), "cp-1"),
		"has been revoked":    hostLeaf(issue(root, pki.Issuer("prod", "cp-2", 1)), "cp-2"),
		"not of this cluster": hostLeaf(issue(strangers, pki.Issuer("prod", "cp-1", 1)), "cp-1"),
		`not "prod"`:          hostLeaf(issue(root, pki.Issuer("test", "cp-1", 1)), "cp-1"),
		"not a host's":        hostLeaf(root, "cp-1"),
	} {
		// The port presents a new certificate without a restart.
		if err := server.Own.Save(as); err != nil {
			t.Fatal(err)
		}
		conn, err := tls.Dial("tcp", p.Addr().String(), cfg)
		if err == nil {
			conn.Close()
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func secondHostAt(generation int) *pki.Access {
	return &pki.Access{Hosts: []state.Enrolment{{Name: "cp-1", IssuerGeneration: 1}, {Name: "cp-2", IssuerGeneration: generation}}}
}

// auditTrail passes on each line of the log.
type auditTrail chan string

func (a auditTrail) Write(line []byte) (int, error) {
	select {
	case a <- string(line):
	default:
	}
	return len(line), nil
}

func TestTheAuditTrailBlamesNobodyForACopyOfTheirCertificate(t *testing.T) {
	trail := make(auditTrail, 100)
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(trail))))
	t.Cleanup(klog.ClearLogger)
	root := must(pki.NewRoot("prod"))
	host := hostLeaf(issue(root, pki.Issuer("prod", "cp-1", 1)), "cp-1")
	p := listen(t, credentials(t, root, host), pki.RoleAdmin)
	// Other tests may have used up the trail's burst, after which it takes one refusal a second.
	time.Sleep(time.Second)
	if _, who := p.greet(t, pki.Pair{Chain: issue(root, pki.Admin("prod")).Chain, Key: host.Key}); who != refused {
		t.Fatalf("the port takes it for %s", who)
	}
	// The refusal is logged after the client has heard of it.
	if line := <-trail; !strings.Contains(line, `who="a caller that claims to be admin`) {
		t.Errorf("the trail says %s", line)
	}
}
