package e2e

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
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
)

// moreHaste has a replaced credential end after 3 s without use.
const moreHaste = "ETCDPIVOT_HASTE=200"

// filesWithSeed lists the files under those directories that hold etcd's data.
func (c *cluster) filesWithSeed(dirs ...string) (found []string) {
	c.t.Helper()
	for _, dir := range dirs {
		err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := os.ReadFile(path)
			if bytes.Contains(content, []byte("/seed/001")) {
				found = append(found, path)
			}
			return err
		})
		if !errors.Is(err, fs.ErrNotExist) {
			c.must(err)
		}
	}
	return found
}

func (c *cluster) apiServerTLS(bundle string) *tls.Config {
	return tlsConfig(c.t, filepath.Join(bundle, "pki", "apiserver-client.crt"), filepath.Join(bundle, "pki", "apiserver-client.key"))
}

// connectsAs opens a gRPC connection to cp-2.
func (c *cluster) connectsAs(cfg *tls.Config) *grpc.ClientConn {
	c.t.Helper()
	conn := c.grpcTo(c.Host("cp-2"), cfg)
	_, err := etcdserverpb.NewKVClient(conn).Range(c.ctx, &etcdserverpb.RangeRequest{Key: []byte("/")}, grpc.WaitForReady(true))
	c.must(err)
	return conn
}

func (c *cluster) staysValid(words ...string) {
	c.t.Helper()
	c.until(fmt.Sprintf("a credential stays because %q", words), func(s api.Status) bool { return containsAll(fmt.Sprint(s.Retiring), words...) })
}

func TestTheBootstrapHostKeepsNeitherDataNorAccess(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap})
	boot := c.Bootstrap()
	c.must(errors.Join(c.Client().Start(), boot.Start()))
	c.seed()
	asHost, asAPIServer := c.hostTLS(boot), c.apiServerTLS(boot.Assets())
	for _, h := range c.Nodes() {
		c.startWith(h, moreHaste)
	}
	c.exits(api.BootstrapName, 0)
	equal(t, "the files with data", c.filesWithSeed(boot.DataDir(), boot.Assets()), nil)
	c.holdsSeed(c.Nodes()...)

	t.Log("Its kube-apiserver is still the only one, and then still connected.")
	c.staysValid("the bundle of etcd-bootstrap", "no node's kube-apiserver has connected yet")
	own := c.connectsAs(asAPIServer)
	c.connectsAs(c.apiServerTLS(c.Host("cp-1").Assets()))
	time.Sleep(4 * time.Second)
	c.staysValid("the bundle of etcd-bootstrap", "is connected with it")
	c.must(own.Close())
	c.historyHas("are revoked: the bundle of etcd-bootstrap")
	c.healthy()
	c.opens("the bootstrap host", asHost)
	c.opens("its kube-apiserver", asAPIServer)
}

func TestAReplacedIssuerEndsOnceNothingDependsOnIt(t *testing.T) {
	c := installedWith(t, moreHaste)
	h, dead, dir := c.Host("cp-2"), c.Host("cp-3"), t.TempDir()
	free, held, missed := c.hostTLS(c.Host("cp-1")), c.hostTLS(h), c.hostTLS(dead)
	c.expect(c.on(h.Name, "certs", "issue", "--name", "cilium", "--out", dir), 0)
	c.stop(dead)
	c.expect(c.Etcdpivot(c.ctx, "certs", "rotate", "--issuers"), 1, "cp-3")
	c.historyHas("are revoked", "of cp-1")
	c.staysValid(`it has issued a certificate for "cilium"`, "cp-3 has not confirmed a new one")
	c.opens("an old copy of cp-1's bundle", free)
	c.opens("the consumer", c.consumerTLS(dir), 2379)
	c.startWith(dead, moreHaste)
	c.healthy()

	c.run("certs", "revoke", "cilium")
	c.run("certs", "rotate", "--issuers")
	c.until("nothing is left to end", func(s api.Status) bool { return len(s.Retiring) == 0 && s.WaitingFor == "" })
	c.opens("an old copy of cp-2's bundle", held)
	c.opens("an old copy of cp-3's bundle", missed)
	c.restartNodes()
	c.healthy()
	c.put("/afterwards")
}

func TestAMachineThatHasLeftKeepsNoData(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 5, Configure: with(withReplicas, foundOnNode)})
	c.healthy()
	c.seed()
	c.holdsSeed(c.Nodes()...)
	erased, kept := c.Host("cp-5"), c.Host("cp-4")
	for _, h := range []*sandbox.Host{erased, kept} {
		c.eventually(func() error { return c.on(h.Name, "leave").Err() })
		c.must(h.Kill())
	}
	c.expect(c.on(erased.Name, "uninstall"), 0, "Erased")
	equal(t, "the files with data", c.filesWithSeed(erased.DataDir(), erased.Assets()), nil)
	c.expect(c.on(kept.Name, "uninstall", "--keep-data"), 0)
	if len(c.filesWithSeed(kept.DataDir())) == 0 {
		t.Error("--keep-data has kept nothing")
	}
	c.holdsSeed(c.Nodes()[:3]...)
}

func TestAChangeThatCutsOffAConsumerNeedsConsent(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 5, Configure: foundOnNode})
	c.healthy()
	dir := t.TempDir()
	c.expect(c.on("cp-5", "certs", "issue", "--name", "cilium", "--out", dir), 0)
	c.inUse(c.consumerTLS(dir), c.Host("cp-1").Address().String()+":2379", "GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n")
	c.expect(c.apply(c.nodes(1, 2, 3)), 3, "cilium", "--yes")
	c.stop(c.Host("cp-5"))
	c.expect(c.Etcdpivot(c.ctx, "apply", "--reissue", "cp-5"), 3, "cilium", "--yes")
	c.opens("the consumer", c.consumerTLS(dir), 2379)
	c.expect(c.apply(c.nodes(1, 2, 3), "--yes", "--wait"), 0, "cilium")
}

func TestAnEjectionLetsNoRevokedCertificateInAgain(t *testing.T) {
	c := installed(t)
	c.issue("contractor")
	c.run("certs", "revoke", "contractor")
	c.expect(c.Etcdpivot(c.ctx, "eject", "--yes"), 3, "contractor", "certs rotate --root")
	c.run("certs", "rotate", "--root", "--yes")
	c.run("certs", "rotate", "--root", "--finish", "--yes")
	c.healthy()
	c.run("eject", "--yes")
}

// clientOfKubernetes makes kube-apiserver trust a new authority, and returns a function that issues the publisher's certificate from it.
func (c *cluster) clientOfKubernetes() func(lifetime time.Duration) *clientcmdapi.AuthInfo {
	public, key, err := ed25519.GenerateKey(rand.Reader)
	c.must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	c.must(err)
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "clients"}, NotAfter: time.Now().AddDate(1, 0, 0), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	sign := func(cert *x509.Certificate) []byte {
		der, err := x509.CreateCertificate(rand.Reader, cert, root, public, key)
		c.must(err)
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	trusted, err := os.ReadFile(c.Path("kube", "ca.crt"))
	c.must(errors.Join(err, os.WriteFile(c.Path("kube", "ca.crt"), append(trusted, sign(root)...), 0o600)))
	return func(lifetime time.Duration) *clientcmdapi.AuthInfo {
		cert := &x509.Certificate{Subject: pkix.Name{CommonName: "etcdpivot", Organization: []string{"etcdpivot:publishers"}}, NotAfter: time.Now().Add(lifetime)}
		return &clientcmdapi.AuthInfo{ClientCertificateData: sign(cert), ClientKeyData: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})}
	}
}

func TestPublishingOutlastsTheKubeconfigsCertificate(t *testing.T) {
	c := start(t, sandbox.Options{Nodes: 1, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	issue := c.clientOfKubernetes()
	c.must(c.Resume(c.ctx))
	c.healthy()
	h, path := c.Host("cp-1"), c.Config().Publish.Kubeconfig
	c.stop(h)
	kubeconfig, err := clientcmd.LoadFromFile(path)
	c.must(err)
	const lifetime = 20 * time.Second
	expired := time.After(lifetime + time.Second)
	kubeconfig.AuthInfos["sandbox"] = issue(lifetime)
	c.must(errors.Join(clientcmd.WriteToFile(*kubeconfig, path), h.Start()))
	<-expired

	c.stop(h)
	c.must(h.Start())
	p := c.published()
	c.eventually(func() error { return p.endpoints.Delete(c.ctx, hostEtcd, metav1.DeleteOptions{}) })
	p.match(c.healthy())
	if status := c.run("certs", "status") + c.run("status"); strings.Contains(status, "publisher certificate") {
		t.Errorf("a person is asked to act:\n%s", status)
	}
}
