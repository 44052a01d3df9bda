package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func TestAwkwardNamesArePublishedAndCanBeDialled(t *testing.T) {
	c := start(t, sandbox.Options{Configure: with(func(cfg *api.Cluster) {
		cfg.Name = strings.Repeat("Prod.", 50) + "Eu1"
		cfg.Nodes[0].Name, cfg.Nodes[1].Name, cfg.Nodes[2].Name = "CP.1", "cp-1", strings.Repeat("N", 100)+strings.Repeat(".Rack", 20)
	}, foundOnNode)})
	c.healthy()
	c.expect(c.Etcdpivot(c.ctx, "doctor"), 0)
	c.expect(c.Etcdpivot(c.ctx, "certs", "rotate"), 0)

	h := c.Host("cp-1")
	pki := filepath.Join(h.Assets(), "pki")
	client, err := tls.LoadX509KeyPair(pki+"/apiserver-client.crt", pki+"/apiserver-client.key")
	root, rootErr := os.ReadFile(pki + "/ca.crt")
	endpoints, endpointsErr := c.published().core.Endpoints("kube-system").Get(c.ctx, "host-etcd", metav1.GetOptions{})
	c.must(errors.Join(err, rootErr, endpointsErr))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	equal(t, "addresses", len(endpoints.Subsets[0].Addresses), 3)
	for _, address := range endpoints.Subsets[0].Addresses {
		for _, name := range []string{"host-etcd.kube-system.svc", address.Hostname + ".host-etcd.kube-system.svc.cluster.local"} {
			conn, err := h.Dial(c.ctx, "tcp", netip.AddrPortFrom(netip.MustParseAddr(address.IP), 2379).String())
			c.must(err)
			secured := tls.Client(conn, &tls.Config{ServerName: name, RootCAs: roots, Certificates: []tls.Certificate{client}, NextProtos: []string{"h2"}})
			c.must(errors.Join(secured.HandshakeContext(c.ctx), conn.Close()))
		}
	}
}
