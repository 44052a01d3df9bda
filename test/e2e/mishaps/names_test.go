package mishaps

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestAwkwardNamesArePublishedAndCanBeDialled(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.With(func(cfg *api.Cluster) {
		cfg.Name = strings.Repeat("Prod.", 50) + "Eu1"
		cfg.Nodes[0].Name, cfg.Nodes[1].Name, cfg.Nodes[2].Name = "CP.1", "cp-1", strings.Repeat("N", 100)+strings.Repeat(".Rack", 20)
	}, e2e.FoundOnNode)})
	c.Healthy()
	c.Expect(c.Etcdpivot(c.Ctx, "doctor"), 0)
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate"), 0)

	h := c.Host("cp-1")
	pki := filepath.Join(h.Assets(), "pki")
	client, err := tls.LoadX509KeyPair(pki+"/apiserver-client.crt", pki+"/apiserver-client.key")
	root, rootErr := os.ReadFile(pki + "/ca.crt")
	endpoints, endpointsErr := c.Published().Core.Endpoints("kube-system").Get(c.Ctx, "host-etcd", metav1.GetOptions{})
	c.Must(errors.Join(err, rootErr, endpointsErr))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	e2e.Equal(t, "addresses", len(endpoints.Subsets[0].Addresses), 3)
	for _, address := range endpoints.Subsets[0].Addresses {
		for _, name := range []string{"host-etcd.kube-system.svc", address.Hostname + ".host-etcd.kube-system.svc.cluster.local"} {
			conn, err := h.Dial(c.Ctx, "tcp", netip.AddrPortFrom(netip.MustParseAddr(address.IP), 2379).String())
			c.Must(err)
			secured := tls.Client(conn, &tls.Config{ServerName: name, RootCAs: roots, Certificates: []tls.Certificate{client}, NextProtos: []string{"h2"}})
			c.Must(errors.Join(secured.HandshakeContext(c.Ctx), conn.Close()))
		}
	}
}
