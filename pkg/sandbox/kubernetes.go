package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
)

// The names of the Kubernetes processes and their logs.
const (
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
)

const apiPort = 6443

func (s *Sandbox) hasKubernetes() bool { return s.state.Programs.APIServer != "" }

func (s *Sandbox) apiAddress() netip.AddrPort {
	return netip.AddrPortFrom(s.Address(clientNumber), apiPort)
}

func (s *Sandbox) servingFiles() pki.Files {
	return pki.Files{Cert: s.Path("kube", "serving.crt"), Key: s.Path("kube", "serving.key")}
}

func (s *Sandbox) prepareKubernetes() (err error) {
	s.state.AdminToken, s.state.PublisherToken = rand.Text(), rand.Text()
	if s.state.API, err = s.lab.Forward(ClientHost, s.apiAddress()); err != nil {
		return err
	}
	root, err := pki.NewRoot("kubernetes")
	if err != nil {
		return err
	}
	_, err = s.servingFiles().Ensure(root, pki.Host(APIServer, s.apiAddress().Addr(), pki.LeafLifetime))
	tokens := fmt.Sprintf("%s,admin,admin,system:masters\n%s,etcdpivot,etcdpivot,%s\n", s.state.AdminToken, s.state.PublisherToken, publisher.Group)
	return errors.Join(err,
		atomicfile.Write(s.Path("kube", "ca.crt"), pki.EncodeCerts(root.Cert()), atomicfile.Public),
		atomicfile.Write(s.Path("kube", "tokens.csv"), []byte(tokens), atomicfile.Secret),
		s.writeKubeconfig(s.Path("kube", "admin.kubeconfig"), s.apiAddress().String(), s.state.AdminToken),
		s.writeKubeconfig(s.Path("kube", "outside.kubeconfig"), s.state.API, s.state.AdminToken))
}

// WriteKubeconfig writes a kubeconfig for the hosts whose only rights are those of the rendered RBAC.
func (s *Sandbox) WriteKubeconfig(path string) error {
	return s.writeKubeconfig(path, s.apiAddress().String(), s.state.PublisherToken)
}

func (s *Sandbox) writeKubeconfig(path, server, token string) error {
	data, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "sandbox",
		Contexts:       map[string]*clientcmdapi.Context{"sandbox": {Cluster: "sandbox", AuthInfo: "sandbox"}},
		Clusters:       map[string]*clientcmdapi.Cluster{"sandbox": {Server: "https://" + server, CertificateAuthority: s.Path("kube", "ca.crt")}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"sandbox": {Token: token}},
	})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data, atomicfile.Secret)
}

// RESTConfig reaches kube-apiserver as its administrator.
func (s *Sandbox) RESTConfig() *rest.Config {
	return &rest.Config{
		Host: "https://" + s.state.API, BearerToken: s.state.AdminToken, QPS: -1, WarningHandlerWithContext: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAFile: s.Path("kube", "ca.crt")},
	}
}

// StartKubernetes starts what is not running of kube-apiserver and kube-controller-manager, and applies the
// rendered RBAC. Start does so unless held at StartBootstrap. etcd is reached at the given URLs, or else through the gateway.
func (s *Sandbox) StartKubernetes(ctx context.Context, etcdServers ...string) error {
	if !s.hasKubernetes() {
		return errors.New("this sandbox has no Kubernetes")
	}
	if !s.Running(APIServer) {
		if _, err := s.Client().Spawn(s.apiServer(etcdServers)); err != nil {
			return err
		}
	}
	core, err := coreclient.NewForConfig(s.RESTConfig())
	if err != nil {
		return err
	}
	for core.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Timeout(5*time.Second).Do(ctx).Error() != nil {
		if !s.Running(APIServer) || !wake.Sleep(ctx, 100*time.Millisecond) {
			return errors.Join(ctx.Err(), fmt.Errorf("kube-apiserver did not become ready:\n%s", s.tail(APIServer, 10)))
		}
	}
	if err := s.applyRBAC(ctx, core.RESTClient()); err != nil || s.Running(ControllerManager) {
		return err
	}
	_, err = s.Client().Spawn(Command{Name: ControllerManager, Args: []string{
		s.state.Programs.ControllerManager, "--kubeconfig=" + s.Path("kube", "admin.kubeconfig"), "--leader-elect=false", "--secure-port=0",
		// Run only the controllers that could touch the published objects.
		"--controllers=endpoints-controller,endpointslice-controller,endpointslice-mirroring-controller,garbage-collector-controller,namespace-controller",
	}})
	return err
}

func (s *Sandbox) apiServer(etcdServers []string) Command {
	if len(etcdServers) == 0 {
		etcdServers = []string{"https://" + s.state.Config.GatewayAddress().String()}
	}
	services := "10.96.0.0/16"
	if s.Network().Addr().Is6() {
		services = "fd96::/112"
	}
	etcd, serving := bundle.Dir(s.Client().Assets()), s.servingFiles()
	return Command{Name: APIServer, Args: append([]string{
		s.state.Programs.APIServer, "--etcd-servers=" + strings.Join(etcdServers, ","),
		"--etcd-cafile=" + etcd.CAFile(), "--etcd-certfile=" + etcd.APIServerClient().Cert, "--etcd-keyfile=" + etcd.APIServerClient().Key,
		"--advertise-address=" + s.apiAddress().Addr().String(), "--bind-address=" + s.apiAddress().Addr().String(),
		"--tls-cert-file=" + serving.Cert, "--tls-private-key-file=" + serving.Key,
		"--service-account-key-file=" + serving.Cert, "--service-account-signing-key-file=" + serving.Key,
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=" + services,
		"--token-auth-file=" + s.Path("kube", "tokens.csv"), "--client-ca-file=" + s.Path("kube", "ca.crt"), "--authorization-mode=RBAC",
	}, s.state.APIServerFlags...)}
}

func (s *Sandbox) applyRBAC(ctx context.Context, client rest.Interface) error {
	file, err := os.Open(s.out().RBAC())
	if err != nil {
		return err
	}
	defer file.Close()
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		var obj unstructured.Unstructured
		if err := decoder.Decode(&obj); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		body, err := obj.MarshalJSON()
		if err != nil {
			return err
		}
		path := "/api/v1"
		if obj.GroupVersionKind().Group != "" {
			path = "/apis/" + obj.GetAPIVersion()
		}
		if obj.GetNamespace() != "" {
			path += "/namespaces/" + obj.GetNamespace()
		}
		apply := client.Patch("application/apply-patch+yaml").AbsPath(path, strings.ToLower(obj.GetKind())+"s", obj.GetName())
		if err := apply.Param("fieldManager", "sandbox").Body(body).Do(ctx).Error(); err != nil {
			return fmt.Errorf("applying the %s: %w", obj.GetKind(), err)
		}
	}
}
