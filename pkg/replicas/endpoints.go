package replicas

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// etcd's registered ports.
const clientPort, peerPort = 2379, 2380

// pod is an address of the Endpoints at which a member may answer. Its name may be unknown.
type pod struct {
	name, ip string
	port     int32
}

func (p pod) address() string { return net.JoinHostPort(p.ip, strconv.Itoa(int(p.port))) }
func (p pod) String() string  { return strings.TrimPrefix(p.name+" at "+p.address(), " at ") }

// get returns an empty object for a missing one, which is no evidence.
func get[T any](ctx context.Context, read func(context.Context, string, metav1.GetOptions) (*T, error), resource, namespace, name string) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	obj, err := read(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return new(T), nil
	case err != nil:
		return nil, lookupFailed("get", resource, namespace, err)
	}
	return obj, nil
}

func lookupFailed(verb, resource, namespace string, err error) error {
	cure := "check the kubeconfig, and that the Kubernetes API is up"
	if apierrors.IsForbidden(err) {
		cure = "grant that right to the kubeconfig's user"
	}
	return fmt.Errorf("cannot %s %s in %s: %w; %s", verb, resource, namespace, err, cure)
}

// readPods includes addresses that are not ready: without a quorum, none is.
func (s StatefulSet) readPods(ctx context.Context, core coreclient.CoreV1Interface) ([]pod, Evidence, error) {
	service, err := get(ctx, core.Services(s.Namespace).Get, "services", s.Namespace, s.Service)
	if err != nil {
		return nil, Evidence{}, err
	}
	endpoints, err := get(ctx, core.Endpoints(s.Namespace).Get, "endpoints", s.Namespace, s.Service)
	if err != nil {
		return nil, Evidence{}, err
	}
	evidence := Evidence{Source: Endpoints}
	if endpoints.Name == "" {
		evidence.Notes = []string{fmt.Sprintf("there are no Endpoints %s/%s", s.Namespace, s.Service)}
	}
	var pods []pod
	for _, subset := range endpoints.Subsets {
		for _, addr := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			p := pod{name: addr.Hostname, ip: addr.IP}
			if ref := addr.TargetRef; ref != nil && cmp.Or(ref.Kind, "Pod") == "Pod" {
				p.name = cmp.Or(ref.Name, p.name)
			}
			evidence.add(cmp.Or(p.name, p.ip), s.implied(p.name))
			// Another StatefulSet's pod would give another cluster's members.
			if p.name != "" && s.implied(p.name) == 0 {
				continue
			}
			if p.port, err = s.clientPortAmong(subset.Ports, service); err != nil {
				return nil, Evidence{}, err
			}
			pods = append(pods, p)
		}
	}
	return pods, evidence, nil
}

// clientPortAmong picks from the ports of the Endpoints, where the Service's target ports are resolved.
func (s StatefulSet) clientPortAmong(ports []corev1.EndpointPort, service *corev1.Service) (int32, error) {
	if s.Port != 0 {
		return int32(s.Port), nil
	}
	is := func(p corev1.EndpointPort, number int32) bool {
		return p.Port == number || slices.ContainsFunc(service.Spec.Ports, func(sp corev1.ServicePort) bool { return sp.Name == p.Name && sp.Port == number })
	}
	ports = slices.DeleteFunc(slices.Clone(ports), func(p corev1.EndpointPort) bool {
		return cmp.Or(p.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP || is(p, peerPort) || strings.Contains(p.Name, "peer") || strings.Contains(p.Name, "metrics")
	})
	// A headless Service often lists only the peer port, or none.
	if len(ports) == 0 {
		return clientPort, nil
	}
	for _, fits := range []func(corev1.EndpointPort) bool{
		func(p corev1.EndpointPort) bool { return is(p, clientPort) },
		func(p corev1.EndpointPort) bool { return strings.Contains(p.Name, "client") },
		func(p corev1.EndpointPort) bool { return p.Name == "etcd" || len(ports) == 1 },
	} {
		if i := slices.IndexFunc(ports, fits); i >= 0 {
			return ports[i].Port, nil
		}
	}
	return 0, fmt.Errorf("no port of the Service %s/%s is %d or named client; say which is etcd's client port (--port)", s.Namespace, s.Service, clientPort)
}
