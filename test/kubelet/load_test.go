//go:build kubelet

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

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const (
	loadWriters = 4
	loadPause   = 50 * time.Millisecond
)

// apiServer is a kube-apiserver behind a machine's gateway.
type apiServer struct{ client rest.Interface }

// newAPIServer returns once it is ready.
func newAPIServer(t testing.TB, site *machines.Site, m *machines.Machine) (s apiServer) {
	t.Helper()
	token := startAPIServer(t, site, m)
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

// load is writers that create ConfigMaps, and a consistent reader. No request that a kube-apiserver has accepted is retried.
type load struct {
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
	acked      []string
}

// startLoad returns once writes are being acknowledged.
func (s apiServer) startLoad(t testing.TB) *load {
	t.Helper()
	ctx, end := context.WithCancel(t.Context())
	l := &load{apiServer: s, id: strings.ToLower(rand.Text()[:8]), end: end}
	for writer := range loadWriters {
		l.repeat(ctx, func(n int) (string, *rest.Request) {
			meta := metav1.ObjectMeta{Name: fmt.Sprintf("%s-%d-%d", l.id, writer, n), Labels: map[string]string{"load": l.id}}
			return meta.Name, s.client.Post().Body(&corev1.ConfigMap{ObjectMeta: meta})
		})
	}
	l.repeat(ctx, func(int) (string, *rest.Request) { return "", s.client.Get().Param("limit", "1") })
	l.awaitWrites(t)
	return l
}

func (l *load) repeat(ctx context.Context, next func(n int) (written string, request *rest.Request)) {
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
				l.acked = append(l.acked, written)
			}
			l.mu.Unlock()
			time.Sleep(loadPause)
		}
	})
}

// awaitWrites returns once a few more writes have been acknowledged.
func (l *load) awaitWrites(t testing.TB) {
	t.Helper()
	count := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.acked)
	}
	goal := count() + 2*loadWriters
	machines.Eventually(t, "the load gets through", func() error {
		if n := count(); n < goal {
			return fmt.Errorf("%d of %d writes are acknowledged", n, goal)
		}
		return nil
	})
}

// stop fails the test if any request has failed, or any acknowledged write is missing.
func (l *load) stop(t testing.TB) {
	t.Helper()
	l.awaitWrites(t)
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
	for _, name := range l.acked {
		if !stored[name] {
			t.Fatalf("the write of %s was acknowledged, and is lost", name)
		}
	}
}
