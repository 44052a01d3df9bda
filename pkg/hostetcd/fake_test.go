package hostetcd_test

import (
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var config = hostetcd.Config{Namespace: "ns", Name: "host-etcd", Cluster: "prod", Port: 2379}

type object interface {
	runtime.Object
	metav1.Object
}

// slot is the place of one object in the API.
type slot[T object] struct {
	resource schema.GroupVersionResource
	name     string
}

var (
	service   = slot[*corev1.Service]{corev1.SchemeGroupVersion.WithResource("services"), "host-etcd"}
	endpoints = slot[*corev1.Endpoints]{corev1.SchemeGroupVersion.WithResource("endpoints"), "host-etcd"}
	slice     = slot[*discoveryv1.EndpointSlice]{discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), "host-etcd"}
	configMap = slot[*corev1.ConfigMap]{corev1.SchemeGroupVersion.WithResource("configmaps"), "etcd-endpoints"}
)

func (s slot[T]) get(w *world) T {
	obj, err := w.Tracker().Get(s.resource, "ns", s.name)
	w.must(err)
	return obj.(T)
}

func (s slot[T]) edit(w *world, change func(T)) {
	obj := s.get(w)
	change(obj)
	w.must(w.Tracker().Update(s.resource, obj, "ns"))
}

func (s slot[T]) remove(w *world) { w.must(w.Tracker().Delete(s.resource, "ns", s.name)) }

// insert puts someone else's object there.
func (s slot[T]) insert(w *world, obj T) {
	obj.SetNamespace("ns")
	obj.SetName(s.name)
	obj.SetUID("theirs")
	w.must(w.Tracker().Create(s.resource, obj, "ns"))
}

// world adds what the fake clientset lacks and the publisher depends on: UIDs and the namespace's lifecycle.
type world struct {
	*fake.Clientset
	t         *testing.T
	publisher *hostetcd.Publisher
	// namespace is "" while there is none.
	namespace corev1.NamespacePhase
}

func newWorld(t *testing.T) *world {
	w := &world{Clientset: fake.NewSimpleClientset(), t: t, namespace: corev1.NamespaceActive}
	w.restart()
	var uids int
	w.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		switch {
		case action.GetResource().Resource == "namespaces":
			w.namespace = corev1.NamespaceActive
		case w.namespace == "":
			return true, nil, apierrors.NewNotFound(corev1.Resource("namespaces"), "ns")
		case w.namespace == corev1.NamespaceTerminating:
			err := apierrors.NewForbidden(action.GetResource().GroupResource(), "", nil)
			err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
			return true, nil, err
		}
		uids++
		action.(clienttesting.CreateAction).GetObject().(object).SetUID(types.UID(fmt.Sprint("uid-", uids)))
		return false, nil, nil
	})
	return w
}

func (w *world) restart() { w.publisher = hostetcd.New(w, config) }

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// writes returns the writes since the last call, in order.
func (w *world) writes() string {
	defer w.ClearActions()
	var writes []string
	for _, action := range w.Actions() {
		if verb := action.GetVerb(); verb != "get" && verb != "watch" {
			writes = append(writes, verb+" "+action.GetResource().Resource)
		}
	}
	return strings.Join(writes, ", ")
}
