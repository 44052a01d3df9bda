package hostetcd_test

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
)

const (
	createAll = "create services, create endpoints, create endpointslices, create configmaps"
	takeDown  = "delete endpointslices, delete endpoints, update services, delete services"
	replace   = takeDown + ", create services, create endpoints, create endpointslices"
)

var (
	boot = hostetcd.Member{ID: 0xb0, Name: "etcd-bootstrap", Address: netip.MustParseAddr("10.0.0.5")}
	cp1  = hostetcd.Member{ID: 0xa1, Name: "cp-1", Address: netip.MustParseAddr("10.0.0.11")}
	cp2  = hostetcd.Member{ID: 0xa2, Name: "cp-2", Address: netip.MustParseAddr("10.0.0.12")}

	midway = hostetcd.Members{Serving: []hostetcd.Member{cp1, boot}, Nodes: []hostetcd.Member{cp1, cp2}, Bootstrap: boot.Address}
)

// A given is something that happens before the call under test.
type given = func(*world)

func published(w *world)     { w.must(w.publisher.Sync(w.t.Context(), midway)) }
func restarted(w *world)     { w.restart() }
func terminating(w *world)   { w.namespace = corev1.NamespaceTerminating }
func theirService(w *world)  { service.insert(w, &corev1.Service{}) }
func theirEndpoint(w *world) { endpoints.insert(w, &corev1.Endpoints{}) }
func theirMap(w *world)      { configMap.insert(w, &corev1.ConfigMap{}) }

func otherCluster(w *world) {
	other := config
	other.Cluster = "test"
	w.must(hostetcd.New(w, other).Sync(w.t.Context(), midway))
}

func (s slot[T]) edited(change func(T)) given { return func(w *world) { s.edit(w, change) } }

var (
	serviceDeleted = service.edited(func(s *corev1.Service) { s.DeletionTimestamp = new(metav1.Now()) })
	selectorAdded  = service.edited(func(s *corev1.Service) { s.Spec.Selector = map[string]string{"app": "etcd"} })
	endpointsHeld  = endpoints.edited(func(e *corev1.Endpoints) { e.Finalizers = []string{"example.test/hold"} })
)

func failing(verb, resource string) given {
	return func(w *world) {
		w.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, errors.New("the API is down")
		})
	}
}

type story struct {
	name   string
	given  []given
	writes string
	// err is a part of the error's text. A ConflictError's starts with "conflict: ".
	err string
}

func (s story) run(t *testing.T, call func(*world) error) {
	t.Run(s.name, func(t *testing.T) {
		w := newWorld(t)
		for _, given := range s.given {
			given(w)
		}
		w.ClearActions()
		err := call(w)
		if got := w.writes(); got != s.writes {
			t.Errorf("writes:\n got %s\nwant %s", got, s.writes)
		}
		text, conflict := strings.CutPrefix(s.err, "conflict: ")
		if _, is := errors.AsType[*hostetcd.ConflictError](err); is != conflict || (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
			t.Fatalf("got error %v, want %q", err, s.err)
		}
		if err == nil {
			if err, again := call(w), w.writes(); err != nil || again != "" {
				t.Errorf("a second call gave %v and wrote %q", err, again)
			}
		}
	})
}

func TestSync(t *testing.T) {
	for _, s := range []story{
		{"the Service comes first", nil, createAll, ""},
		{"nothing changed", []given{published, restarted}, "", ""},
		{"missing namespace", []given{func(w *world) { w.namespace = "" }}, "create services, create namespaces, " + createAll, ""},
		{"no Endpoints without the Service", []given{failing("create", "services")}, "create services", "the API is down"},
		{"no write after a failed read", []given{failing("get", "configmaps")}, "", "the API is down"},

		{"Endpoints deleted", []given{published, endpoints.remove}, "create endpoints", ""},
		{"slice deleted", []given{published, slice.remove}, "create endpointslices", ""},
		{"ConfigMap deleted", []given{published, configMap.remove}, "create configmaps", ""},
		{"Endpoints emptied", []given{published, endpoints.edited(func(e *corev1.Endpoints) { e.Subsets = nil })}, "update endpoints", ""},
		{"finalizer lifted", []given{published, service.edited(func(s *corev1.Service) { s.Finalizers = nil })}, "update services", ""},
		{"marks stripped", []given{published, configMap.edited(func(c *corev1.ConfigMap) { c.Labels, c.Annotations = nil, nil })}, "update configmaps", ""},
		{"only the owner is left", []given{published, restarted, endpoints.edited(func(e *corev1.Endpoints) { e.Labels, e.Annotations = nil, nil })}, "update endpoints", ""},
		{"someone's label stays", []given{published, service.edited(func(s *corev1.Service) { s.Labels["team"] = "a" })}, "", ""},
		{"ConfigMap frozen", []given{published, configMap.edited(func(c *corev1.ConfigMap) { c.Immutable = new(true) })}, "delete configmaps, create configmaps", ""},

		{"Service deleted", []given{published, serviceDeleted}, replace, ""},
		{"Service forced out", []given{published, service.remove}, "create services, update endpoints, update endpointslices", ""},
		{"Service given an IP", []given{published, service.edited(func(s *corev1.Service) {
			s.Spec.ClusterIP, s.Spec.ClusterIPs = "10.96.0.9", []string{"10.96.0.9"}
		})}, replace, ""},
		{"the guard outlasts a failed delete", []given{published, serviceDeleted, failing("delete", "endpoints")}, "delete endpointslices, delete endpoints", "the API is down"},
		{"terminating namespace", []given{published, terminating, serviceDeleted}, takeDown + ", create services", "conflict: namespace is being deleted"},

		{"selector", []given{published, selectorAdded}, "", "conflict: has a selector"},
		{"selector, then deleted", []given{published, selectorAdded, serviceDeleted}, replace, ""},
		{"foreign Service", []given{theirService}, "", "conflict: Service ns/host-etcd belongs to someone else"},
		{"foreign Endpoints", []given{theirEndpoint}, "", "conflict: Endpoints ns/host-etcd belongs"},
		{"foreign slice", []given{func(w *world) { slice.insert(w, &discoveryv1.EndpointSlice{}) }}, "", "conflict: EndpointSlice ns/host-etcd belongs"},
		{"foreign ConfigMap", []given{theirMap}, "", "conflict: ConfigMap ns/etcd-endpoints belongs"},
		{"foreign successor", []given{published, endpoints.remove, theirEndpoint}, "", "conflict: Endpoints ns/host-etcd belongs"},
		{"another cluster's", []given{otherCluster}, "", "conflict: belongs to someone else"},
	} {
		s.run(t, func(w *world) error { return w.publisher.Sync(t.Context(), midway) })
	}
}

func TestSyncFollowsTheMembers(t *testing.T) {
	type list = []hostetcd.Member
	for _, tc := range []struct {
		name        string
		members     hostetcd.Members
		writes, err string
	}{
		{"another order", hostetcd.Members{Serving: list{boot, cp1}, Nodes: list{cp2, cp1}, Bootstrap: boot.Address}, "", ""},
		{"one more serves", hostetcd.Members{Serving: list{boot, cp1, cp2}, Nodes: midway.Nodes, Bootstrap: boot.Address}, "update endpoints, update endpointslices", ""},
		{"the annotation goes", hostetcd.Members{Serving: midway.Serving, Nodes: midway.Nodes}, "update endpoints", ""},
		{"a node goes", hostetcd.Members{Serving: midway.Serving, Nodes: list{cp1}, Bootstrap: boot.Address}, "update configmaps", ""},
		{"none serves", hostetcd.Members{Nodes: midway.Nodes}, "", "never be empty"},
	} {
		story{tc.name, []given{published}, tc.writes, tc.err}.run(t, func(w *world) error { return w.publisher.Sync(t.Context(), tc.members) })
	}
}

func TestWithdraw(t *testing.T) {
	for _, s := range []story{
		{"the Service goes last", []given{published, restarted}, "delete configmaps, " + takeDown, ""},
		{"nothing there", nil, "", ""},
		{"cut short before", []given{published, configMap.remove, slice.remove, endpoints.remove}, "update services, delete services", ""},
		{"foreign objects", []given{theirService, theirEndpoint, theirMap}, "", ""},
		{"another cluster's", []given{otherCluster}, "", ""},
		{"foreign Endpoints under our Service", []given{published, endpoints.remove, theirEndpoint}, "", "conflict: would be deleted with the Service"},
		{"Endpoints that linger", []given{published, endpointsHeld}, "delete configmaps, delete endpointslices, delete endpoints", "example.test/hold"},
	} {
		s.run(t, func(w *world) error { return w.publisher.Withdraw(t.Context()) })
	}
}

func TestDeletesNameTheirUID(t *testing.T) {
	w := newWorld(t)
	published(w)
	w.must(w.publisher.Withdraw(t.Context()))
	var got []string
	for _, action := range w.Actions() {
		if del, ok := action.(clienttesting.DeleteActionImpl); ok {
			got = append(got, string(*del.DeleteOptions.Preconditions.UID))
		}
	}
	if diff := cmp.Diff([]string{"uid-4", "uid-3", "uid-2", "uid-1"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestWatchReportsEachObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		published(w)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var calls atomic.Int32
		go w.publisher.Watch(ctx, func() { calls.Add(1) })
		if synctest.Wait(); calls.Swap(0) == 0 {
			t.Error("no call for what happened before the watch")
		}
		for i, remove := range []given{service.remove, endpoints.remove, slice.remove, configMap.remove} {
			remove(w)
			if synctest.Wait(); calls.Swap(0) != 1 {
				t.Errorf("deletion %d was not reported once", i)
			}
		}
	})
}
