package integrity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// moreHaste has a replaced credential end after 3 s without use.
const moreHaste = "ETCDPIVOT_HASTE=200"

func apiServerTLS(c *e2e.Cluster, bundle string) *tls.Config {
	return e2e.TLSConfig(c.T, filepath.Join(bundle, "pki", "apiserver-client.crt"), filepath.Join(bundle, "pki", "apiserver-client.key"))
}

// connectsAs opens a gRPC connection to cp-2.
func connectsAs(c *e2e.Cluster, cfg *tls.Config) *grpc.ClientConn {
	c.T.Helper()
	conn := c.GRPCTo(c.Host("cp-2"), cfg)
	_, err := etcdserverpb.NewKVClient(conn).Range(c.Ctx, &etcdserverpb.RangeRequest{Key: []byte("/")}, grpc.WaitForReady(true))
	c.Must(err)
	return conn
}

func staysValid(c *e2e.Cluster, words ...string) {
	c.T.Helper()
	c.Until(fmt.Sprintf("a credential stays because %q", words), func(s api.Status) bool { return e2e.ContainsAll(fmt.Sprint(s.Retiring), words...) })
}

func TestTheBootstrapHostKeepsNeitherDataNorAccess(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	boot := c.Bootstrap()
	c.Must(errors.Join(c.Client().Start(), boot.Start()))
	c.Seed()
	asHost, asAPIServer := c.HostTLS(boot), apiServerTLS(c, boot.Assets())
	for _, h := range c.Nodes() {
		c.StartWith(h, moreHaste)
	}
	c.Exits(api.BootstrapName, 0)
	e2e.Equal(t, "the files with data", c.FilesWithSeed(boot.DataDir(), boot.Assets()), nil)
	c.HoldsSeed(c.Nodes()...)

	t.Log("Its kube-apiserver is still the only one, and then still connected.")
	staysValid(c, "the bundle of etcd-bootstrap", "no node's kube-apiserver has connected yet")
	own := connectsAs(c, asAPIServer)
	connectsAs(c, apiServerTLS(c, c.Host("cp-1").Assets()))
	time.Sleep(4 * time.Second)
	staysValid(c, "the bundle of etcd-bootstrap", "is connected with it")
	c.Must(own.Close())
	c.HistoryHas("are revoked: the bundle of etcd-bootstrap")
	c.Healthy()
	c.Opens("the bootstrap host", asHost)
	c.Opens("its kube-apiserver", asAPIServer)
}

func TestAReplacedIssuerEndsOnceNothingDependsOnIt(t *testing.T) {
	c := installedWith(t, moreHaste)
	h, dead, dir := c.Host("cp-2"), c.Host("cp-3"), t.TempDir()
	free, held, missed := c.HostTLS(c.Host("cp-1")), c.HostTLS(h), c.HostTLS(dead)
	c.Expect(c.On(h.Name, "certs", "issue", "--name", "cilium", "--out", dir), 0)
	c.Stop(dead)
	c.Expect(c.Etcdpivot(c.Ctx, "certs", "rotate", "--issuers"), 1, "cp-3")
	c.HistoryHas("are revoked", "of cp-1")
	staysValid(c, `it has issued a certificate for "cilium"`, "cp-3 has not confirmed a new one")
	c.Opens("an old copy of cp-1's bundle", free)
	c.Opens("the consumer", c.ConsumerTLS(dir), 2379)
	c.StartWith(dead, moreHaste)
	c.Healthy()

	c.Run("certs", "revoke", "cilium")
	c.Run("certs", "rotate", "--issuers")
	c.Until("nothing is left to end", func(s api.Status) bool { return len(s.Retiring) == 0 && s.WaitingFor == "" })
	c.Opens("an old copy of cp-2's bundle", held)
	c.Opens("an old copy of cp-3's bundle", missed)
	c.RestartNodes()
	c.Healthy()
	c.Put("/afterwards")
}

func TestAMachineThatHasLeftKeepsNoData(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 5, Configure: e2e.With(e2e.WithReplicas, e2e.FoundOnNode)})
	c.Healthy()
	c.Seed()
	c.HoldsSeed(c.Nodes()...)
	erased, kept := c.Host("cp-5"), c.Host("cp-4")
	for _, h := range []*sandbox.Host{erased, kept} {
		c.Eventually(func() error { return c.On(h.Name, "leave").Err() })
		c.Must(h.Kill())
	}
	c.Expect(c.On(erased.Name, "uninstall"), 0, "Erased")
	e2e.Equal(t, "the files with data", c.FilesWithSeed(erased.DataDir(), erased.Assets()), nil)
	c.Expect(c.On(kept.Name, "uninstall", "--keep-data"), 0)
	if len(c.FilesWithSeed(kept.DataDir())) == 0 {
		t.Error("--keep-data has kept nothing")
	}
	c.HoldsSeed(c.Nodes()[:3]...)
}

func TestAChangeThatCutsOffAConsumerNeedsConsent(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 5, Configure: e2e.FoundOnNode})
	c.Healthy()
	dir := t.TempDir()
	c.Expect(c.On("cp-5", "certs", "issue", "--name", "cilium", "--out", dir), 0)
	c.InUse(c.ConsumerTLS(dir), c.Host("cp-1").Address().String()+":2379", "GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n")
	c.Expect(c.Apply(c.NodesNamed(1, 2, 3)), 3, "cilium", "--yes")
	c.Stop(c.Host("cp-5"))
	c.Expect(c.Etcdpivot(c.Ctx, "apply", "--reissue", "cp-5"), 3, "cilium", "--yes")
	c.Opens("the consumer", c.ConsumerTLS(dir), 2379)
	c.Expect(c.Apply(c.NodesNamed(1, 2, 3), "--yes", "--wait"), 0, "cilium")
}

func TestAnEjectionLetsNoRevokedCertificateInAgain(t *testing.T) {
	c := e2e.Installed(t)
	c.Issue("contractor")
	c.Run("certs", "revoke", "contractor")
	c.Expect(c.Etcdpivot(c.Ctx, "eject", "--yes"), 3, "contractor", "certs rotate --root")
	c.Run("certs", "rotate", "--root", "--yes")
	c.Run("certs", "rotate", "--root", "--finish", "--yes")
	c.Healthy()
	c.Run("eject", "--yes")
}

// clientOfKubernetes makes kube-apiserver trust a new authority, and returns a function that issues the publisher's certificate from it.
func clientOfKubernetes(c *e2e.Cluster) func(lifetime time.Duration) *clientcmdapi.AuthInfo {
	public, key, err := ed25519.GenerateKey(rand.Reader)
	c.Must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	c.Must(err)
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "clients"}, NotAfter: time.Now().AddDate(1, 0, 0), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	sign := func(cert *x509.Certificate) []byte {
		der, err := x509.CreateCertificate(rand.Reader, cert, root, public, key)
		c.Must(err)
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	trusted, err := os.ReadFile(c.Path("kube", "ca.crt"))
	c.Must(errors.Join(err, os.WriteFile(c.Path("kube", "ca.crt"), append(trusted, sign(root)...), 0o600)))
	return func(lifetime time.Duration) *clientcmdapi.AuthInfo {
		cert := &x509.Certificate{Subject: pkix.Name{CommonName: "etcdpivot", Organization: []string{"etcdpivot:publishers"}}, NotAfter: time.Now().Add(lifetime)}
		return &clientcmdapi.AuthInfo{ClientCertificateData: sign(cert), ClientKeyData: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})}
	}
}

func TestPublishingOutlastsTheKubeconfigsCertificate(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	issue := clientOfKubernetes(c)
	c.Must(c.Resume(c.Ctx))
	c.Healthy()
	h, path := c.Host("cp-1"), c.Config().Publish.Kubeconfig
	c.Stop(h)
	kubeconfig, err := clientcmd.LoadFromFile(path)
	c.Must(err)
	const lifetime = 20 * time.Second
	expired := time.After(lifetime + time.Second)
	kubeconfig.AuthInfos["sandbox"] = issue(lifetime)
	c.Must(errors.Join(clientcmd.WriteToFile(*kubeconfig, path), h.Start()))
	<-expired

	c.Stop(h)
	c.Must(h.Start())
	p := c.Published()
	c.Eventually(func() error { return p.Endpoints.Delete(c.Ctx, e2e.HostEtcd, metav1.DeleteOptions{}) })
	p.Match(c.Healthy())
	if status := c.Run("certs", "status") + c.Run("status"); strings.Contains(status, "publisher certificate") {
		t.Errorf("a person is asked to act:\n%s", status)
	}
}
