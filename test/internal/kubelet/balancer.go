package kubelet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

const healthInterval = 500 * time.Millisecond

// balancer is a TCP load balancer in front of the nodes' kube-apiservers. It checks /readyz, and tries
// the next node if a connection is refused. It never sees a request, and so repeats none.
type balancer struct {
	config *rest.Config
	nodes  []*machines.Machine
	ready  []atomic.Bool
}

func newBalancer(t testing.TB, nodes []*machines.Machine) *balancer {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig(nodes[0].ReadFile(AdminConf))
	if err != nil {
		t.Fatal(err)
	}
	b := Balance(t, config, nodes)
	for _, m := range nodes {
		b.AwaitReady(t, m)
	}
	return b
}

func (b *balancer) AwaitReady(t testing.TB, m *machines.Machine) {
	t.Helper()
	machines.Eventually(t, m.Name+"'s kube-apiserver is ready", func() error {
		if !b.ready[slices.Index(b.nodes, m)].Load() {
			return errors.New("it fails its health check")
		}
		return nil
	})
}

// Balance does not wait, so its nodes may include machines that come later.
func Balance(t testing.TB, config *rest.Config, nodes []*machines.Machine) *balancer {
	config.QPS = -1
	b := &balancer{config, nodes, make([]atomic.Bool, len(nodes))}
	var checking sync.WaitGroup
	t.Cleanup(checking.Wait)
	for i, m := range nodes {
		direct := b.core(t, func(ctx context.Context) (net.Conn, error) { return dialAPI(ctx, m) }).RESTClient()
		checking.Go(func() {
			for ; t.Context().Err() == nil; time.Sleep(healthInterval) {
				b.ready[i].Store(direct.Get().AbsPath("/readyz").MaxRetries(0).Timeout(attemptLimit).Do(t.Context()).Error() == nil)
			}
		})
	}
	return b
}

func dialAPI(ctx context.Context, m *machines.Machine) (net.Conn, error) {
	return m.Dial(ctx, m.Address.String()+":6443")
}

func (b *balancer) core(t testing.TB, dial func(context.Context) (net.Conn, error)) *coreclient.CoreV1Client {
	config := rest.CopyConfig(b.config)
	config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	core, err := coreclient.NewForConfig(config)
	if err != nil {
		t.Fatal(err)
	}
	return core
}

func (b *balancer) from(preferred *machines.Machine) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (conn net.Conn, err error) {
		err = errors.New("no kube-apiserver is ready")
		for n := range b.nodes {
			if i := (slices.Index(b.nodes, preferred) + n) % len(b.nodes); err != nil && b.ready[i].Load() {
				conn, err = dialAPI(ctx, b.nodes[i])
			}
		}
		return conn, err
	}
}

// Client connects to the preferred node while that is ready.
func (b *balancer) Client(t testing.TB, preferred *machines.Machine) apiServer {
	return apiServer{b.core(t, b.from(preferred)).RESTClient()}
}

// watched is what one watch has seen. It resumes at its last version, and never lists again.
type watched struct {
	mu    sync.Mutex
	added map[string]int
	err   error
}

type configMapWatcher struct{ coreclient.ConfigMapInterface }

func (w configMapWatcher) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return w.Watch(ctx, options)
}

func (b *balancer) Watch(t testing.TB) *watched {
	t.Helper()
	configMaps := b.core(t, b.from(b.nodes[0])).ConfigMaps("default")
	list, err := configMaps.List(t.Context(), metav1.ListOptions{Limit: 1})
	if err != nil {
		t.Fatal(err)
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(t.Context(), list.ResourceVersion, configMapWatcher{configMaps})
	if err != nil {
		t.Fatal(err)
	}
	w := &watched{added: map[string]int{}}
	go func() {
		for event := range watcher.ResultChan() {
			w.mu.Lock()
			if object, ok := event.Object.(*corev1.ConfigMap); !ok {
				w.err = fmt.Errorf("the watch ended with %+v", event.Object)
			} else if event.Type == watch.Added {
				w.added[object.Name]++
			}
			w.mu.Unlock()
		}
	}()
	return w
}

func (w *watched) WantAll(t testing.TB, names []string) {
	t.Helper()
	machines.Eventually(t, "the watch has seen each write once", func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.err != nil {
			t.Fatal(w.err)
		}
		if i := slices.IndexFunc(names, func(name string) bool { return w.added[name] != 1 }); i >= 0 {
			return fmt.Errorf("it has seen %s %d times", names[i], w.added[names[i]])
		}
		return nil
	})
	t.Logf("The watch saw each of %d writes once.", len(names))
}
