package core

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/replicas"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// infers waits until "etcdpivot replicas" gives this count from this source.
func infers(c *e2e.Cluster, want int, source replicas.Source, args ...string) {
	c.T.Helper()
	c.Eventually(func() error {
		result := c.Etcdpivot(c.Ctx, slices.Concat(args, []string{"-o", "json"})...)
		var got replicas.Result
		if err := json.Unmarshal([]byte(result.Stdout), &got); err != nil || got.Replicas != want || got.Source != source {
			return fmt.Errorf("want %d from %s, got %s%s", want, source, result.Stdout, result.Stderr)
		}
		return nil
	})
}

func TestReplicasOfAStatefulSet(t *testing.T) {
	stock, err := programs.Stock("etcd")
	if err != nil {
		t.Fatal(err)
	}
	c := e2e.Start(t, sandbox.Options{Nodes: 1, Configure: e2e.FoundOnNode})
	c.Healthy()
	const ns = "default"
	core, create := c.Published().Core, metav1.CreateOptions{}
	// The borrowed certificate names cp-1 and not the pod's address. With the Service named so, it is like a real pod's.
	const service = "cp-1"
	serving, pki := filepath.Join(c.Host(service).Assets(), "private", "host.pem"), filepath.Join(c.Client().Assets(), "pki")
	ca := filepath.Join(pki, "ca.crt")
	plain := []string{"replicas", "--kubeconfig", c.Path("kube", "admin.kubeconfig"), "-n", ns, "--statefulset", "db", "--service", service, "--selector", "app=db", "--command-timeout=1m"}
	withTLS := slices.Concat(plain, []string{"--cacert", ca, "--cert", filepath.Join(pki, "apiserver-client.crt"), "--key", filepath.Join(pki, "apiserver-client.key")})
	fails := func(code int, says string, args []string, more ...string) {
		t.Helper()
		result := c.Etcdpivot(c.Ctx, slices.Concat(args, more)...)
		c.Expect(result, code, says)
		e2e.Equal(t, "output of a failure", result.Stdout, "")
	}

	e2e.Equal(t, "with no evidence", c.Run(withTLS...), "0\n")
	fails(1, "cannot get services", withTLS, "--kubeconfig", c.Config().Publish.Kubeconfig)
	fails(2, "readable PEM files", withTLS, "--key", c.Path("missing.key"))
	fails(2, "holds no certificate", withTLS, "--cacert", c.Path("kube", "tokens.csv"))
	fails(2, "not a usable kubeconfig: it has no current-context", withTLS, "--kubeconfig", os.DevNull)
	fails(2, "give one of them", withTLS, "--assets", c.Admin())
	fails(2, "--cacert is for a StatefulSet", []string{"replicas", "--cacert", ca})

	for _, name := range []string{"data-db-0", "data-db-9", "data-db-10", "data-db-events-20"} {
		_, err := core.PersistentVolumeClaims(ns).Create(c.Ctx, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "db"}},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
			},
		}, create)
		c.Must(err)
	}
	infers(c, 11, replicas.Volumes, withTLS...)

	pod, err := c.AddHost("db-0", c.Address(40))
	c.Must(err)
	// The Service lists no client port, as many headless ones do not.
	_, err = core.Services(ns).Create(c.Ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: service},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Ports: []corev1.ServicePort{{Name: "server", Port: 2380}}},
	}, create)
	c.Must(err)
	_, err = core.Endpoints(ns).Create(c.Ctx, &corev1.Endpoints{
		ObjectMeta: metav1.ObjectMeta{Name: service},
		Subsets: []corev1.EndpointSubset{{
			Ports: []corev1.EndpointPort{{Name: "server", Port: 2380}},
			NotReadyAddresses: []corev1.EndpointAddress{
				{IP: pod.Address().String(), TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: "db-0"}},
				{IP: c.Client().Address().String(), Hostname: "db-11"},
			},
		}},
	}, create)
	c.Must(err)
	infers(c, 12, replicas.Endpoints, withTLS...)

	peer := "http://" + pod.Address().String() + ":2380"
	run := func(clientURL string, flags ...string) *sandbox.Process {
		p, err := pod.Spawn(sandbox.Command{Name: pod.Name, Args: append([]string{
			stock, "--name", pod.Name, "--data-dir", pod.DataDir(), "--initial-cluster", pod.Name + "=" + peer,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		}, flags...)})
		c.Must(err)
		return p
	}
	secure := run(api.URL(pod.Address(), 2379), "--client-cert-auth", "--cert-file", serving, "--key-file", serving, "--trusted-ca-file", ca)
	infers(c, 1, replicas.MemberList, withTLS...)
	fails(1, "it serves TLS", plain)
	fails(1, "give a client certificate", plain, "--cacert", ca)
	fails(1, "give the CA", withTLS, "--cacert", c.Path("kube", "ca.crt"))
	c.Must(secure.Kill())

	clientURL := "http://" + pod.Address().String() + ":2379"
	run(clientURL)
	infers(c, 1, replicas.MemberList, plain...)
	fails(1, "it serves plain HTTP", withTLS)
	// A voter that never starts has no name, and costs the quorum.
	c.Must(pod.Run(c.Ctx, sandbox.Command{Args: []string{
		e2e.Etcdctl, "--endpoints", clientURL, "--command-timeout=1m", "--dial-timeout=1m", "member", "add", "db-2", "--peer-urls", "http://db-2.localhost:2380",
	}}).Err())
	c.Expect(c.Etcdpivot(c.Ctx, plain...), 0, "no quorum confirmed")
	e2e.Equal(t, "with an unstarted member", c.Run(plain...), "3\n")
}

func TestReplicasOfOurOwnNodes(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageHandOver})
	c.Says("etcdpivot release")
	c.HasMembers(api.BootstrapName, "cp-1", "cp-2", "cp-3")
	e2e.Equal(t, "beside the bootstrap member", c.Run("replicas", "--assets", c.Admin()), "3\n")

	for _, name := range []string{api.BootstrapName, "cp-2", "cp-3"} {
		c.Must(c.Host(name).Kill())
	}
	c.Until("the quorum is lost", func(s api.Status) bool { return !s.Is(api.ConditionAvailable) })
	infers(c, 3, replicas.MemberList, "replicas")

	c.Must(c.Host("cp-1").Kill())
	c.Expect(c.Etcdpivot(c.Ctx, "replicas"), 1, "no agent answers")

	// With its peer port taken, a host's agent runs and its member cannot.
	stock, err := programs.Stock("etcd")
	c.Must(err)
	for _, h := range c.Nodes()[:2] {
		squatter := "squatter-" + h.Name
		_, err := h.Spawn(sandbox.Command{Name: squatter, Args: []string{stock, "--data-dir", c.Path(squatter), "--listen-peer-urls", "http://" + h.Address().String() + ":2380"}})
		c.Must(err)
		c.LogSays(squatter, "ready to serve client requests")
		c.Must(h.Start())
	}
	infers(c, 2, replicas.Volumes, "replicas")
	c.Expect(c.Etcdpivot(c.Ctx, "replicas"), 0, "Warning: cp-3 does not answer")
}
