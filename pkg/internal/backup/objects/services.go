package objects

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// ofAPIServer reports whether this is the Service that kube-apiserver keeps for itself, or its endpoints.
func ofAPIServer(o *object) bool {
	return o.GetNamespace() == metav1.NamespaceDefault && o.GetName() == "kubernetes"
}

// serviceRules drops the addresses and ports that were allocated, because they may have gone to another Service.
func serviceRules(o *object, service *corev1.Service) fate {
	var applied corev1.Service
	chosen, spec, dropped := choicesOf(o, &applied), &service.Spec, false
	// A Service with chosen values comes early, so that no other is given them first.
	keepIf := func(port *int32, keep bool) {
		if *port != 0 && !keep {
			*port, dropped = 0, true
		}
		o.early = o.early || *port != 0
	}
	keepIf(&spec.HealthCheckNodePort, chosen.set("healthCheckNodePort") || applied.Spec.HealthCheckNodePort == spec.HealthCheckNodePort)
	for i, port := range spec.Ports {
		item := fieldpath.KeyByFields("port", int(port.Port), "protocol", string(port.Protocol))
		inManifest := slices.ContainsFunc(applied.Spec.Ports, func(p corev1.ServicePort) bool { return p.NodePort == port.NodePort })
		keepIf(&spec.Ports[i].NodePort, chosen.set("ports", item, "nodePort") || inManifest)
	}

	switch {
	case spec.ClusterIP == "" || spec.ClusterIP == corev1.ClusterIPNone:
	case chosen.set("clusterIPs") || slices.Contains(applied.Spec.ClusterIPs, spec.ClusterIP):
		o.early = true
	case chosen.set("clusterIP") || applied.Spec.ClusterIP == spec.ClusterIP:
		// The address of the second family was allocated.
		spec.ClusterIPs, o.early = []string{spec.ClusterIP}, true
	default:
		spec.ClusterIP, spec.ClusterIPs, dropped = "", nil, true
	}
	if dropped && !chosen.recorded {
		o.note("does not record who set its addresses and node ports, so it gets new ones.")
	}
	return derivedIf(ofAPIServer(o))
}

func endpointsRules(o *object, endpoints *corev1.Endpoints) fate {
	for _, subset := range endpoints.Subsets {
		for _, address := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			referByName(address.TargetRef)
		}
	}
	// The Service decides, since the label is missing before Kubernetes 1.33, and stays when a selector is removed.
	managed := endpoints.Labels["endpoints.kubernetes.io/managed-by"] == "endpoint-controller"
	if service, found := find[*corev1.Service](o.cluster, servicesDir, endpoints.Namespace, endpoints.Name); found {
		managed = len(service.Spec.Selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName
	}
	return derivedIf(managed || ofAPIServer(o))
}

func endpointSliceRules(o *object, slice *discoveryv1.EndpointSlice) fate {
	for _, endpoint := range slice.Endpoints {
		referByName(endpoint.TargetRef)
	}
	manager := slice.Labels[discoveryv1.LabelManagedBy]
	return derivedIf(manager == "endpointslice-controller.k8s.io" || manager == "endpointslicemirroring-controller.k8s.io" || ofAPIServer(o))
}

// referByName makes a reference hold for the object that comes back under that name.
func referByName(reference *corev1.ObjectReference) {
	if reference != nil {
		reference.UID, reference.ResourceVersion = "", ""
	}
}

// serviceCIDRRules skips the range that kube-apiserver makes from its flags.
func serviceCIDRRules(o *object) fate { return derivedIf(o.GetName() == "kubernetes") }

// ipAddressRules skips the record of a Service's address, which would keep that Service from getting it.
func ipAddressRules(o *object) fate {
	return derivedIf(o.GetLabels()[networkingv1.LabelManagedBy] == "ipallocator.k8s.io")
}
