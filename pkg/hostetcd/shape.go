package hostetcd

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	managedByLabel = "app.kubernetes.io/managed-by"
	manager        = "etcdpivot"
	portName       = "etcd"
)

// The shape functions set the fields that are ours, and leave what others have added.

func (p *Publisher) mark(meta *metav1.ObjectMeta, owner *corev1.Service) {
	metav1.SetMetaDataLabel(meta, managedByLabel, manager)
	metav1.SetMetaDataAnnotation(meta, ClusterAnnotation, p.cfg.Cluster)
	if owner != nil {
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	}
}

func (p *Publisher) shapeService(s *corev1.Service) {
	p.mark(&s.ObjectMeta, nil)
	if !slices.Contains(s.Finalizers, Finalizer) {
		s.Finalizers = append(s.Finalizers, Finalizer)
	}
	port := int32(p.cfg.Port)
	s.Spec.Type, s.Spec.ClusterIP, s.Spec.ExternalName = corev1.ServiceTypeClusterIP, corev1.ClusterIPNone, ""
	s.Spec.Ports = []corev1.ServicePort{{Name: portName, Protocol: corev1.ProtocolTCP, Port: port, TargetPort: intstr.FromInt32(port)}}
}

func (p *Publisher) shapeEndpoints(e *corev1.Endpoints, svc *corev1.Service, m Members) {
	p.mark(&e.ObjectMeta, svc)
	// A mirrored slice would list every address twice.
	metav1.SetMetaDataLabel(&e.ObjectMeta, discoveryv1.LabelSkipMirror, "true")
	delete(e.Annotations, BootstrapAnnotation)
	if m.Bootstrap.IsValid() {
		e.Annotations[BootstrapAnnotation] = m.Bootstrap.String()
	}
	subset := corev1.EndpointSubset{Ports: []corev1.EndpointPort{{Name: portName, Protocol: corev1.ProtocolTCP, Port: int32(p.cfg.Port)}}}
	for _, member := range m.sorted() {
		subset.Addresses = append(subset.Addresses, corev1.EndpointAddress{IP: member.Address.String(), Hostname: m.hostname(member)})
	}
	e.Subsets = []corev1.EndpointSubset{subset}
}

func (p *Publisher) shapeSlice(s *discoveryv1.EndpointSlice, svc *corev1.Service, m Members) {
	p.mark(&s.ObjectMeta, svc)
	metav1.SetMetaDataLabel(&s.ObjectMeta, discoveryv1.LabelServiceName, svc.Name)
	metav1.SetMetaDataLabel(&s.ObjectMeta, discoveryv1.LabelManagedBy, "etcdpivot.io")
	if s.AddressType = discoveryv1.AddressTypeIPv6; m.Serving[0].Address.Is4() {
		s.AddressType = discoveryv1.AddressTypeIPv4
	}
	s.Ports = []discoveryv1.EndpointPort{{Name: new(portName), Protocol: new(corev1.ProtocolTCP), Port: new(int32(p.cfg.Port))}}
	s.Endpoints = nil
	for _, member := range m.sorted() {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{member.Address.String()}, Hostname: new(m.hostname(member)),
			Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
		})
	}
}

func (p *Publisher) shapeConfigMap(c *corev1.ConfigMap, m Members) {
	p.mark(&c.ObjectMeta, nil)
	c.Data = map[string]string{}
	for _, node := range m.Nodes {
		c.Data[strconv.FormatUint(node.ID, 16)] = node.Address.String()
	}
}

func (m Members) sorted() []Member {
	return slices.SortedFunc(slices.Values(m.Serving), func(a, b Member) int { return a.Address.Compare(b.Address) })
}

// hostname makes a DNS label from a member's name. It adds a checksum if the label is too long or collides with another.
func (m Members) hostname(member Member) string {
	plain := label(member.Name)
	clash := func(other Member) bool { return other.Name != member.Name && label(other.Name) == plain }
	if len(validation.IsDNS1123Label(plain)) == 0 && !slices.ContainsFunc(slices.Concat(m.Serving, m.Nodes), clash) {
		return plain
	}
	short := plain[:min(len(plain), validation.DNS1123LabelMaxLength-9)]
	return strings.TrimLeft(fmt.Sprintf("%s-%08x", short, crc32.ChecksumIEEE([]byte(member.Name))), "-")
}

func label(name string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(name))
}
