package hostetcd_test

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
)

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestObjectsKeepTheContract(t *testing.T) {
	w := newWorld(t)
	published(w)
	svc, e, s := service.get(w), endpoints.get(w), slice.get(w)
	owner := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: "host-etcd", UID: svc.UID, Controller: new(true)}}
	ready := discoveryv1.EndpointConditions{Ready: new(true)}

	same(t, "finalizers", svc.Finalizers, []string{"etcdpivot.io/guard-endpoints"})
	same(t, "Service", svc.Spec, corev1.ServiceSpec{
		Type: "ClusterIP", ClusterIP: "None",
		Ports: []corev1.ServicePort{{Name: "etcd", Protocol: "TCP", Port: 2379, TargetPort: intstr.FromInt32(2379)}},
	})
	same(t, "Endpoints", e.Subsets, []corev1.EndpointSubset{{
		Addresses: []corev1.EndpointAddress{{IP: "10.0.0.5", Hostname: "etcd-bootstrap"}, {IP: "10.0.0.11", Hostname: "cp-1"}},
		Ports:     []corev1.EndpointPort{{Name: "etcd", Protocol: "TCP", Port: 2379}},
	}})
	same(t, "their owner", e.OwnerReferences, owner)
	same(t, "mirroring", e.Labels["endpointslice.kubernetes.io/skip-mirror"], "true")
	same(t, "annotation", e.Annotations["alpha.installer.openshift.io/etcd-bootstrap"], "10.0.0.5")
	same(t, "slice", s.Endpoints, []discoveryv1.Endpoint{
		{Addresses: []string{"10.0.0.5"}, Hostname: new("etcd-bootstrap"), Conditions: ready},
		{Addresses: []string{"10.0.0.11"}, Hostname: new("cp-1"), Conditions: ready},
	})
	same(t, "its family", s.AddressType, "IPv4")
	same(t, "its owner", s.OwnerReferences, owner)
	same(t, "its Service", s.Labels["kubernetes.io/service-name"], "host-etcd")
	same(t, "ConfigMap", configMap.get(w).Data, map[string]string{"a1": "10.0.0.11", "a2": "10.0.0.12"})
}

func TestIPv6IsNotBracketed(t *testing.T) {
	w := newWorld(t)
	one := []hostetcd.Member{{ID: 1, Name: "cp-1", Address: netip.MustParseAddr("fd00::11")}}
	w.must(w.publisher.Sync(t.Context(), hostetcd.Members{Serving: one, Nodes: one}))
	same(t, "Endpoints", endpoints.get(w).Subsets[0].Addresses[0].IP, "fd00::11")
	same(t, "family", slice.get(w).AddressType, "IPv6")
	same(t, "slice", slice.get(w).Endpoints[0].Addresses, []string{"fd00::11"})
	same(t, "ConfigMap", configMap.get(w).Data["1"], "fd00::11")
}

func TestHostnamesAreValidAndDistinct(t *testing.T) {
	long := strings.Repeat("a", 60)
	patterns := [][2]string{
		{"CP-1", "cp-1"},
		{"m1.example.test", "m1-example-test"},
		{"cp.2", "cp-2-[0-9a-f]{8}"},
		{"cp-2", "cp-2-[0-9a-f]{8}"},
		{long + ".one.test", "a{54}-[0-9a-f]{8}"},
		{long + ".two.test", "a{54}-[0-9a-f]{8}"},
		{"", "[0-9a-f]{8}"},
	}
	var members hostetcd.Members
	for i, p := range patterns {
		members.Serving = append(members.Serving, hostetcd.Member{Name: p[0], Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})})
	}
	w := newWorld(t)
	w.must(w.publisher.Sync(t.Context(), members))
	seen := map[string]bool{}
	for i, p := range patterns {
		got := endpoints.get(w).Subsets[0].Addresses[i].Hostname
		if seen[got] || len(validation.IsDNS1123Label(got)) > 0 || !regexp.MustCompile("^"+p[1]+"$").MatchString(got) {
			t.Errorf("%q became %q, want a label of its own like %s", p[0], got, p[1])
		}
		seen[got] = true
	}
}
