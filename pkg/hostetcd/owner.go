package hostetcd

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// objects is what the API holds. A missing one is nil.
type objects struct {
	service   *corev1.Service
	endpoints *corev1.Endpoints
	slice     *discoveryv1.EndpointSlice
	configMap *corev1.ConfigMap
}

func (p *Publisher) read(ctx context.Context) (now objects, err error) {
	if now.service, err = p.services.get(ctx); err != nil {
		return now, err
	}
	if now.endpoints, err = p.endpoints.get(ctx); err != nil {
		return now, err
	}
	if now.slice, err = p.slices.get(ctx); err != nil {
		return now, err
	}
	now.configMap, err = p.configMaps.get(ctx)
	return now, err
}

// owns accepts any one of the ownership marks, because an edit that strips the others should be repaired.
func (p *Publisher) owns(kind string, obj metav1.Object, svc *corev1.Service) bool {
	cluster, marked := obj.GetAnnotations()[ClusterAnnotation]
	ours := cluster == p.cfg.Cluster
	if !marked {
		ours = obj.GetLabels()[managedByLabel] == manager || slices.Contains(obj.GetFinalizers(), Finalizer) ||
			svc != nil && metav1.IsControlledBy(obj, svc) && p.owns(p.services.name, svc, nil)
	}
	if ours {
		p.known[kind] = obj.GetUID()
	}
	return ours || obj.GetUID() != "" && p.known[kind] == obj.GetUID()
}

// firstConflict runs before any write, so that a conflict never leaves the objects partly updated.
func (p *Publisher) firstConflict(now objects) error {
	const foreign = "belongs to someone else and is left alone; delete it, or publish under another namespace"
	conflict := func(kind, name, reason string) error { return &ConflictError{kind, p.cfg.Namespace, name, reason} }
	switch svc := now.service; {
	case svc != nil && len(svc.Spec.Selector) > 0 && (svc.DeletionTimestamp == nil || !p.owns(p.services.name, svc, nil)):
		return conflict(p.services.name, svc.Name, "has a selector, so Kubernetes would empty the Endpoints, and is left alone; remove the selector or the Service")
	case svc != nil && !p.owns(p.services.name, svc, nil):
		return conflict(p.services.name, svc.Name, foreign+" or name")
	case now.endpoints != nil && !p.owns(p.endpoints.name, now.endpoints, svc):
		return conflict(p.endpoints.name, p.cfg.Name, foreign+" or name")
	case now.slice != nil && !p.owns(p.slices.name, now.slice, svc):
		return conflict(p.slices.name, p.cfg.Name, foreign+" or name")
	case now.configMap != nil && !p.owns(p.configMaps.name, now.configMap, svc):
		return conflict(p.configMaps.name, ConfigMapName, foreign+", since this name is fixed")
	}
	return nil
}
