package pki_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func TestStockPeersAreLetInOnlyWhileTheyAreListed(t *testing.T) {
	listed, unlisted := netip.MustParseAddr("10.0.0.12"), netip.MustParseAddr("10.0.0.99")
	root := must(pki.NewRoot("prod"))
	cp1 := issue(root, pki.Issuer("prod", "cp-1", 1))
	host, stock := hostLeaf(cp1, "cp-1"), issue(root, pki.StockMember("cp-2", listed))
	p := listen(t, credentials(t, root, host), pki.RoleHost)
	greets := func(name string, as pki.Pair, want string) net.Conn {
		t.Helper()
		conn, got := p.greet(t, as)
		if got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
		return conn
	}
	greets("a stock member before it is listed", stock, refused)

	p.stockPeers.Store(&[]netip.Addr{netip.MustParseAddr("10.0.0.11"), listed})
	stays, goes := greets("a host", host, "host:cp-1"), greets("a stock member", stock, "client:")
	for name, as := range map[string]pki.Pair{
		"another address":               issue(root, pki.StockMember("cp-2", unlisted)),
		"kube-apiserver, with none":     issue(root, pki.Client("kube-apiserver", time.Hour)),
		"the address as a common name":  issue(root, pki.Client(listed.String(), time.Hour)),
		"the administrator":             issue(root, pki.Admin("prod")),
		"a client from a host's issuer": issue(cp1, pki.StockMember("cp-2", listed)),
		"another root's member":         issue(must(pki.NewRoot("prod")), pki.StockMember("cp-2", listed)),
	} {
		greets(name, as, refused)
	}

	if p.CutRevoked(); !echoes(stays) || !echoes(goes) {
		t.Error("a connection was cut while the stock member was listed")
	}
	p.stockPeers.Store(&[]netip.Addr{})
	if p.CutRevoked(); !echoes(stays) || echoes(goes) {
		t.Error("the host was cut, or the stock member was not, once the list was empty")
	}
	greets("a stock member afterwards", stock, refused)
}
