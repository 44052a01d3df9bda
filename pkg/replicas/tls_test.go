package replicas_test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

func TestTLS(t *testing.T) {
	root, err := pki.NewRoot("test")
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(root.Cert())
	issue := func(name string) []tls.Certificate {
		template := &x509.Certificate{NotBefore: root.Cert().NotBefore, NotAfter: root.Cert().NotAfter, DNSNames: []string{name}}
		if ip := net.ParseIP(name); ip != nil {
			template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
		}
		key, err := pki.NewKey()
		must(t, err)
		der, err := x509.CreateCertificate(rand.Reader, template, root.Cert(), key.Public(), root.Key)
		must(t, err)
		return []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}
	}
	own := issue("client")
	good := &tls.Config{RootCAs: roots, Certificates: own}
	found := outcome{3, replicas.MemberList, ""}
	for name, tc := range map[string]struct {
		serves string
		client *tls.Config
		want   outcome
	}{
		"the address":           {loopback, good, found},
		"the pod's name":        {"etcd-0.peers.db.svc.cluster.local", good, found},
		"a wildcard":            {"*.peers.db.svc", good, found},
		"the Service's name":    {"peers.db", good, found},
		"another pod's name":    {"etcd-1.peers.db.svc", good, outcome{says: "--tls-server-name"}},
		"a given name":          {"etcd.test", &tls.Config{RootCAs: roots, Certificates: own, ServerName: "etcd.test"}, found},
		"a wrong given name":    {"peers.db", &tls.Config{RootCAs: roots, Certificates: own, ServerName: "etcd.test"}, outcome{says: "--tls-server-name"}},
		"an unknown CA":         {"peers.db", &tls.Config{RootCAs: x509.NewCertPool(), Certificates: own}, outcome{says: "give the CA"}},
		"no client certificate": {"peers.db", &tls.Config{RootCAs: roots}, outcome{says: "give a client certificate"}},
		"a plain client":        {loopback, nil, outcome{says: "it serves TLS"}},
		"a plain server":        {"", good, outcome{says: "it serves plain HTTP"}},
	} {
		t.Run(name, func(t *testing.T) {
			var opts []grpc.ServerOption
			if tc.serves != "" {
				opts = append(opts, grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: issue(tc.serves), ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert})))
			}
			p := pod{target: "etcd-0", members: "etcd-0 etcd-1 etcd-2"}
			client := fake.NewSimpleClientset(endpointsOf(p.subset(corev1.EndpointPort{Port: p.serve(t, opts...)})))
			set := set
			set.TLS = tc.client
			got, err := replicas.OfStatefulSet(t.Context(), client.CoreV1(), set)
			tc.want.check(t, got, err)
		})
	}
}
