package kubelet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const (
	loadWriters = 4
	loadPause   = 50 * time.Millisecond
)

// apiServer is a kube-apiserver behind a machine's gateway.
type apiServer struct{ client rest.Interface }

// NewAPIServer returns once it is ready.
func NewAPIServer(t testing.TB, site *machines.Site, m *machines.Machine) (s apiServer) {
	t.Helper()
	token := StartAPIServer(t, site, m)
	machines.Eventually(t, "kube-apiserver is ready", func() error {
		ca, err := m.Try("cat", "/root/api/apiserver.crt")
		if err != nil {
			return err
		}
		core, err := coreclient.NewForConfig(&rest.Config{
			Host: "https://" + m.Address.String() + ":6443", BearerToken: token, QPS: -1, Timeout: 30 * time.Second,
			TLSClientConfig: rest.TLSClientConfig{CAData: []byte(ca)},
			Dial:            func(ctx context.Context, _, address string) (net.Conn, error) { return m.Dial(ctx, address) },
		})
		if err != nil {
			return err
		}
		s.client = core.RESTClient()
		return errors.Join(s.client.Get().AbsPath("/readyz").Do(t.Context()).Error(), s.client.Get().Resource("namespaces").Name("default").Do(t.Context()).Error())
	})
	return s
}

// Load is writers that create ConfigMaps, and a consistent reader. No request that a kube-apiserver has accepted is retried.
type Load struct {
	apiServer
	id      string
	end     context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	requests int
	// turnedAway counts those that met a kube-apiserver in the instant between its last request and its GOAWAY.
	turnedAway int
	slowest    time.Duration
	failures   []error
	Acked      []string
}

// StartLoad returns once writes are being acknowledged.
func (s apiServer) StartLoad(t testing.TB) *Load {
	t.Helper()
	ctx, end := context.WithCancel(t.Context())
	l := &Load{apiServer: s, id: strings.ToLower(rand.Text()[:8]), end: end}
	for writer := range loadWriters {
		l.repeat(ctx, func(n int) (string, *rest.Request) {
			meta := metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d-%d", l.id, writer, n), Labels: map[string]string{"load": l.id}}
			return meta.Name, s.client.Post().Body(&corev1.ConfigMap{ObjectMeta: meta})
		})
	}
	l.repeat(ctx, func(int) (string, *rest.Request) { return "", s.client.Get().Param("limit", "1") })
	l.AwaitWrites(t)
	return l
}

func (l *Load) repeat(ctx context.Context, next func(n int) (written string, request *rest.Request)) {
	l.running.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			written, request := next(n)
			began := time.Now()
			err := request.Namespace("default").Resource("configmaps").MaxRetries(0).Do(context.WithoutCancel(ctx)).Error()
			l.mu.Lock()
			l.requests, l.slowest = l.requests+1, max(l.slowest, time.Since(began))
			if apierrors.IsServiceUnavailable(err) && err.Error() == "apiserver is shutting down" {
				// The reply has Retry-After, so every Kubernetes client sends the request again.
				l.turnedAway, n = l.turnedAway+1, n-1
			} else if err != nil {
				l.failures = append(l.failures, fmt.Errorf("at %s: %w", began.Format("15:04:05.000"), err))
			} else if written != "" {
				l.Acked = append(l.Acked, written)
			}
			l.mu.Unlock()
			time.Sleep(loadPause)
		}
	})
}

// AwaitWrites returns once a few more writes have been acknowledged.
func (l *Load) AwaitWrites(t testing.TB) {
	t.Helper()
	count := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.Acked)
	}
	goal := count() + 2*loadWriters
	machines.Eventually(t, "the load gets through", func() error {
		if n := count(); n < goal {
			return fmt.Errorf("%d of %d writes are acknowledged", n, goal)
		}
		return nil
	})
}

// Stop fails the test if any request has failed, or any acknowledged write is missing.
func (l *Load) Stop(t testing.TB) {
	t.Helper()
	l.AwaitWrites(t)
	l.end()
	l.running.Wait()
	t.Logf("%d of %d requests failed, and a stopping kube-apiserver turned %d away; the slowest took %s", len(l.failures), l.requests, l.turnedAway, l.slowest.Round(time.Millisecond))
	if len(l.failures) > 0 {
		t.Errorf("the first request failed %v", l.failures[0])
	}
	var list corev1.ConfigMapList
	if err := l.client.Get().Namespace("default").Resource("configmaps").Param("labelSelector", "load="+l.id).Do(t.Context()).Into(&list); err != nil {
		t.Fatal(err)
	}
	stored := map[string]bool{}
	for _, item := range list.Items {
		stored[item.Name] = true
	}
	for _, name := range l.Acked {
		if !stored[name] {
			t.Fatalf("the write of %s was acknowledged, and is lost", name)
		}
	}
}

// StartAPIServer is the installer's own part: a kube-apiserver behind the machine's gateway, and its kubeconfig.
func StartAPIServer(t testing.TB, site *machines.Site, m *machines.Machine) (token string) {
	t.Helper()
	site.Provide(machines.Kube(t, "kube-apiserver"))
	token = rand.Text()
	RunAPIServer(t, m, token)
	m.WriteFile(AdminConf, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: it
contexts: [{name: it, context: {cluster: it, user: it}}]
users: [{name: it, user: {token: %q}}]
clusters: [{name: it, cluster: {server: "https://%s:6443", certificate-authority: /root/api/apiserver.crt}}]
`, token, m.Address))
	return token
}

// RunAPIServer lets the bearer of the token do anything. Its process ID is in /run/kube-apiserver.pid.
func RunAPIServer(t testing.TB, m *machines.Machine, token string, flags ...string) *Process {
	t.Helper()
	m.WriteFile("/root/tokens.csv", []byte(token+",admin,admin,system:masters\n"))
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		t.Fatal(err)
	}
	m.WriteFile("/root/api/sa.key", signingKey)
	return Start(t, m, "sh", append([]string{
		"-c", `echo $$ >/run/kube-apiserver.pid && exec kube-apiserver "$@"`, "sh",
		"--etcd-servers=https://" + GatewayAddress, "--etcd-cafile=" + APIServerClient.CA, "--etcd-certfile=" + APIServerClient.Cert, "--etcd-keyfile=" + APIServerClient.Key,
		"--advertise-address=" + m.Address.String(), "--cert-dir=/root/api", "--token-auth-file=/root/tokens.csv", "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-issuer=https://localhost", "--service-account-key-file=/root/api/sa.key", "--service-account-signing-key-file=/root/api/sa.key",
	}, flags...)...)
}
