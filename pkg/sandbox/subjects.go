package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// kubeSubject creates ConfigMaps in a namespace of its own.
type kubeSubject struct {
	core      coreclient.CoreV1Interface
	namespace string
}

func newKubeSubject(ctx context.Context, s *Sandbox, namespace string) (subject, error) {
	cfg := s.RESTConfig()
	cfg.Host, cfg.Dial, cfg.ContentType = "https://"+s.apiAddress().String(), s.Client().Dial, runtime.ContentTypeProtobuf
	core, err := coreclient.NewForConfig(cfg)
	if err == nil {
		_, err = core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	}
	return kubeSubject{core, namespace}, err
}

func (k kubeSubject) write(ctx context.Context, name string) error {
	body := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
	return k.core.RESTClient().Post().Namespace(k.namespace).Resource("configmaps").Body(body).MaxRetries(0).Do(ctx).Error()
}

// read lists a namespace that stays small, from the cache that the writers keep busy.
func (k kubeSubject) read(ctx context.Context) error {
	return k.core.RESTClient().Get().Namespace(metav1.NamespaceSystem).Resource("configmaps").MaxRetries(0).Do(ctx).Error()
}

// watch resumes, as every informer does, if kube-apiserver has dropped it for being slow. On busy cores that can follow any
// burst of events, since a watcher's buffer is small. Any other end is reported.
func (k kubeSubject) watch(ctx context.Context, seen func(string)) (<-chan error, error) {
	before, err := k.cacheCounters(ctx)
	if err != nil {
		return nil, err
	}
	var from metav1.ListOptions
	w, err := k.core.ConfigMaps(k.namespace).Watch(ctx, from)
	if err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() {
		for err := error(nil); ; {
			for event := range w.ResultChan() {
				if c, ok := event.Object.(*corev1.ConfigMap); ok {
					from.ResourceVersion = c.ResourceVersion
					seen(c.Name)
				}
			}
			w.Stop()
			if now, _ := k.cacheCounters(ctx); now.slowWatchers > before.slowWatchers {
				before = now
				if w, err = k.core.ConfigMaps(k.namespace).Watch(ctx, from); err == nil {
					continue
				}
			}
			ended <- errors.Join(errors.New("kube-apiserver ended the watch"), err)
			return
		}
	}()
	return ended, nil
}

func (k kubeSubject) stored(ctx context.Context) (map[string]bool, error) {
	list, err := k.core.ConfigMaps(k.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, c := range list.Items {
		names[c.Name] = true
	}
	return names, nil
}

func (k kubeSubject) cacheCounters(ctx context.Context) (c cacheCounters, err error) {
	text, err := k.core.RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		return c, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return c, err
	}
	// A cache's first start is counted too, and one for a resource that nobody has asked for may come late.
	for _, m := range families["apiserver_watch_cache_initializations_total"].GetMetric() {
		c.restarts += int(m.GetCounter().GetValue()) - 1
	}
	for _, m := range families["apiserver_terminated_watchers_total"].GetMetric() {
		c.slowWatchers += int(m.GetCounter().GetValue())
	}
	for _, m := range families["apiserver_watch_cache_consistent_read_total"].GetMetric() {
		for _, label := range m.GetLabel() {
			if label.GetName() == "fallback" && label.GetValue() == "true" {
				c.fallbacks += int(m.GetCounter().GetValue())
			} else if label.GetName() == "fallback" {
				c.reads += int(m.GetCounter().GetValue())
			}
		}
	}
	if families["apiserver_watch_cache_initializations_total"] == nil {
		return c, errors.New("this kube-apiserver does not count its watch caches' starts")
	}
	return c, nil
}

func (kubeSubject) close() {}

// etcdSubject puts keys under a prefix of its own.
type etcdSubject struct {
	client *clientv3.Client
	prefix string
}

func newEtcdSubject(s *Sandbox, id string) (subject, error) {
	client, err := s.Etcd()
	return etcdSubject{client, "/" + id + "/"}, err
}

func (e etcdSubject) write(ctx context.Context, name string) error {
	_, err := e.client.Put(ctx, e.prefix+name, name)
	return err
}

func (e etcdSubject) read(ctx context.Context) error {
	_, err := e.client.Get(ctx, e.prefix)
	return err
}

func (e etcdSubject) watch(ctx context.Context, seen func(string)) (<-chan error, error) {
	now, err := e.client.Get(ctx, e.prefix)
	if err != nil {
		return nil, err
	}
	// kube-apiserver's watches require a leader too, which makes them easier to break.
	events := e.client.Watch(clientv3.WithRequireLeader(ctx), e.prefix, clientv3.WithPrefix(), clientv3.WithRev(now.Header.Revision+1))
	ended := make(chan error, 1)
	go func() {
		why := errors.New("no reason was given")
		for resp := range events {
			for _, event := range resp.Events {
				seen(strings.TrimPrefix(string(event.Kv.Key), e.prefix))
			}
			if resp.Err() != nil {
				why = resp.Err()
			}
		}
		ended <- fmt.Errorf("etcd ended the watch: %w", why)
	}()
	return ended, nil
}

func (e etcdSubject) stored(ctx context.Context) (map[string]bool, error) {
	resp, err := e.client.Get(ctx, e.prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, kv := range resp.Kvs {
		names[strings.TrimPrefix(string(kv.Key), e.prefix)] = true
	}
	return names, nil
}

func (etcdSubject) cacheCounters(context.Context) (cacheCounters, error) { return cacheCounters{}, nil }

func (e etcdSubject) close() { _ = e.client.Close() }
