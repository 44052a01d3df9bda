package outside

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/api/apitesting"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	etcdfeature "k8s.io/apiserver/pkg/storage/feature"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/utils/clock"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// The suite writes these two prefixes into its own keys and values.
const storedPrefix, podsPrefix = "test!", "/pods/"

var pods = schema.GroupResource{Resource: "pods"}

// store is kube-apiserver's etcd3 store on a sandbox's gateway, with the hooks that the suite asks for.
type store struct {
	storage.Interface
	client      *clientv3.Client
	reads       *suite.KVRecorder
	lists       *suite.KubernetesRecorder
	prefixer    *suite.PrefixTransformer
	transformer *replaceableTransformer
	codec       *breakableCodec
}

// newStore starts without any key of an earlier test.
func newStore(ctx context.Context, t *testing.T, s *sandbox.Sandbox) *store {
	t.Helper()
	client, err := s.Etcd()
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	_, err = client.Delete(ctx, podsPrefix, clientv3.WithPrefix())
	must(t, err)

	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	must(t, errors.Join(example.AddToScheme(scheme), examplev1.AddToScheme(scheme)))
	st := &store{
		client: client, prefixer: suite.NewPrefixTransformer([]byte(storedPrefix), false), transformer: &replaceableTransformer{},
		codec: &breakableCodec{Codec: apitesting.TestCodec(serializer.NewCodecFactory(scheme), examplev1.SchemeGroupVersion)},
	}
	st.transformer.current.Store(new(value.Transformer(st.prefixer)))
	kube := &kubernetes.Client{Client: client}
	st.lists = suite.NewKubernetesRecorder(kube)
	st.reads = suite.NewKVRecorder(client.KV, st.lists)
	kube.Kubernetes, client.KV = st.lists, st.reads

	// What an earlier test has learned about etcd's features is kept in a global variable.
	etcdfeature.DefaultFeatureSupportChecker = etcdfeature.NewDefaultFeatureSupportChecker()
	compactor := etcd3.NewCompactor(client, 0, clock.RealClock{}, nil)
	t.Cleanup(compactor.Stop)
	// The tests of TTLs wait for a lease to end, so it must not be prolonged for reuse by more than a second.
	leases := etcd3.NewDefaultLeaseManagerConfig()
	leases.ReuseDurationSeconds = 1
	versioner := storage.APIObjectVersioner{}
	inner, err := etcd3.New(kube, compactor, st.codec,
		func() runtime.Object { return &example.Pod{} }, func() runtime.Object { return &example.PodList{} },
		"", podsPrefix, pods, st.transformer, leases, etcd3.NewDefaultDecoder(st.codec, versioner), versioner)
	must(t, err)
	t.Cleanup(inner.Close)
	st.Interface = inner
	return st
}

func (s *store) UpdateTransformer(modify suite.TransformerModifier) (undo func()) {
	old := s.transformer.current.Load()
	s.transformer.current.Store(new(modify(*old)))
	return func() { s.transformer.current.Store(old) }
}

func (s *store) UpdatePrefixTransformer(modify suite.PrefixTransformerModifier) (undo func()) {
	return s.UpdateTransformer(func(value.Transformer) value.Transformer { return modify(new(*s.prefixer)) })
}

// checkStored reads a key past the store. A stored object must not hold its resource version.
func (s *store) checkStored(ctx context.Context, t *testing.T, key string) {
	resp, err := s.client.Get(ctx, key)
	if err != nil || len(resp.Kvs) != 1 {
		t.Fatalf("%s is not in etcd: %v", key, err)
	}
	var pod example.Pod
	must(t, runtime.DecodeInto(s.codec, resp.Kvs[0].Value[len(storedPrefix):], &pod))
	if pod.ResourceVersion != "" {
		t.Errorf("%s is stored with the resource version %s", key, pod.ResourceVersion)
	}
}

// checkReads compares the cost of a filtered list with what paging should need: the store doubles each further page.
func (s *store) checkReads(t *testing.T, pageSize, objects uint64) {
	const largestPage = 10000
	requests := uint64(1)
	for read := uint64(1); pageSize > 0 && read < objects; requests++ {
		pageSize = min(2*pageSize, largestPage)
		read += pageSize
	}
	if got := s.prefixer.GetReadsAndReset(); got != objects {
		t.Errorf("the list decoded %d objects, not %d", got, objects)
	}
	if got := s.reads.GetReadsAndReset() + s.reads.GetStreamReadsAndReset(); got != requests {
		t.Errorf("the list took %d requests, not %d", got, requests)
	}
}

func (s *store) advanceRevision(ctx context.Context, t *testing.T) int64 {
	resp, err := s.client.Put(ctx, "/unrelated", "")
	must(t, err)
	return resp.Header.Revision
}

// compact does it as another kube-apiserver would, and waits until the store has heard of it.
func (s *store) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	revision, err := strconv.ParseInt(resourceVersion, 10, 64)
	must(t, err)
	for version, compacted := int64(0), int64(0); compacted != revision; {
		version, _, compacted, err = etcd3.Compact(ctx, s.client, version, revision)
		must(t, err)
	}
	must(t, wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		return !feature.DefaultFeatureGate.Enabled(features.ListFromCacheSnapshot) || s.CompactRevision() == revision, nil
	}))
}

func (s *store) keys(ctx context.Context) (keys []string, err error) {
	resp, err := s.client.Get(ctx, podsPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	for _, kv := range resp.Kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys, nil
}

// corruption returns etcd3's unexported error for an object that cannot be read, by provoking it.
func (s *store) corruption(ctx context.Context) error {
	_, _, err := etcd3.WithCorruptObjErrorHandlingTransformer(s.prefixer).TransformFromStorage(ctx, []byte("garbage"), value.DefaultContext("key"))
	return err
}

var errBroken = errors.New("the test has broken this")

// replaceableTransformer stands in for etcd3's own tests, which assign to the store's unexported field.
type replaceableTransformer struct {
	current atomic.Pointer[value.Transformer]
	broken  atomic.Bool
}

func (r *replaceableTransformer) TransformFromStorage(ctx context.Context, data []byte, about value.Context) ([]byte, bool, error) {
	if r.broken.Load() {
		return nil, false, errBroken
	}
	return (*r.current.Load()).TransformFromStorage(ctx, data, about)
}

func (r *replaceableTransformer) TransformToStorage(ctx context.Context, data []byte, about value.Context) ([]byte, error) {
	return (*r.current.Load()).TransformToStorage(ctx, data, about)
}

type breakableCodec struct {
	runtime.Codec
	broken atomic.Bool
}

func (b *breakableCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if b.broken.Load() {
		return nil, nil, errBroken
	}
	return b.Codec.Decode(data, kind, into)
}
