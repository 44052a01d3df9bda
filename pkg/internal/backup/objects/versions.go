package objects

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// An object stays in etcd in the version of its last write, and kube-apiserver writes some kinds in a version that
// it does not serve, so that it can be rolled back. Only the conversions of definitions are in a module that can be
// imported. The other kinds have the same fields in each version, but for the differences in this file. An
// object with any other field that the served version lacks is reported, and not printed.

// currentKind follows the kinds that have left the group "extensions".
func currentKind(stored schema.GroupVersionKind) schema.GroupKind {
	switch {
	case stored.Group != "extensions":
		return stored.GroupKind()
	case stored.Kind == "Ingress" || stored.Kind == "NetworkPolicy":
		return schema.GroupKind{Group: networkGroup, Kind: stored.Kind}
	}
	return schema.GroupKind{Group: "apps", Kind: stored.Kind}
}

// servedVersion returns the table's version of the kind, unless the cluster was too old to serve that.
func servedVersion(c *cluster, k kind, stored schema.GroupVersionKind) schema.GroupVersionKind {
	if k.apiVersion != "" {
		stable := schema.GroupVersionKind{Group: k.group, Version: k.apiVersion, Kind: k.name}
		if c.serves(stored.GroupVersion()) && !c.serves(stable.GroupVersion()) {
			return stored
		}
		return stable
	}
	// A group's newest version is usually served long before a young kind is in it, so take the oldest that will do.
	known := builtIn().VersionsForGroupKind(stored.GroupKind())
	slices.SortFunc(known, func(a, b schema.GroupVersion) int {
		return version.CompareKubeAwareVersionStrings(a.Version, b.Version)
	})
	for _, v := range known {
		if !c.serves(stored.GroupVersion()) && c.serves(v) && version.CompareKubeAwareVersionStrings(v.Version, stored.Version) > 0 {
			return v.WithKind(stored.Kind)
		}
	}
	return stored
}

// convert brings a built-in object to a version that is served.
func (o *object) convert(k kind) error {
	stored := o.GetObjectKind().GroupVersionKind()
	served := servedVersion(o.cluster, k, stored)
	if served == stored {
		return nil
	}
	converted, err := convertTo(o.content, served)
	if err != nil {
		return fmt.Errorf("is stored in a version that this etcdpivot cannot convert to %s", served.GroupVersion())
	}
	o.content = converted
	return nil
}

func convertTo(stored content, served schema.GroupVersionKind) (content, error) {
	if old, ok := stored.(*apiextensionsv1beta1.CustomResourceDefinition); ok {
		return convertDefinition(old)
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(stored)
	if err != nil {
		return nil, err
	}
	delete(fields, "status")
	spec, _ := fields["spec"].(map[string]any)
	from := stored.GetObjectKind().GroupVersionKind().Version
	switch {
	case served.Kind == "Ingress":
		convertIngress(spec)
	case served.Kind == "PodDisruptionBudget":
		convertBudget(spec)
	case served.Kind == "DaemonSet":
		delete(spec, "templateGeneration")
	case served.Kind == "ResourceClaim" && from == "v1beta1":
		convertDeviceRequests(spec)
	case served.Kind == "ResourceClaimTemplate" && from == "v1beta1":
		convertDeviceRequests(child(spec, "spec"))
	}
	return fromFields(fields, served)
}

func convertDefinition(old *apiextensionsv1beta1.CustomResourceDefinition) (*apiextensionsv1.CustomResourceDefinition, error) {
	var internal apiextensions.CustomResourceDefinition
	var converted apiextensionsv1.CustomResourceDefinition
	builtIn().Default(old)
	err := errors.Join(builtIn().Convert(old, &internal, nil), builtIn().Convert(&internal, &converted, nil))
	converted.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind(old.Kind))
	return &converted, err
}

func convertIngress(spec map[string]any) {
	if backend := child(spec, "backend"); backend != nil {
		convertBackend(backend)
		spec["defaultBackend"] = backend
		delete(spec, "backend")
	}
	for _, rule := range children(spec, "rules") {
		for _, path := range children(child(rule, "http"), "paths") {
			convertBackend(child(path, "backend"))
			if path["pathType"] == nil {
				path["pathType"] = "ImplementationSpecific"
			}
		}
	}
}

func convertBackend(backend map[string]any) {
	if name, found := backend["serviceName"]; found {
		portField := "number"
		if _, named := backend["servicePort"].(string); named {
			portField = "name"
		}
		backend["service"] = map[string]any{"name": name, "port": map[string]any{portField: backend["servicePort"]}}
	}
	delete(backend, "serviceName")
	delete(backend, "servicePort")
}

// convertBudget keeps the meaning of an empty selector, which matched no Pod in v1beta1, and matches all in v1.
func convertBudget(spec map[string]any) {
	if len(child(spec, "selector")) == 0 {
		delete(spec, "selector")
	}
}

// convertDeviceRequests moves the fields of a request without alternatives to "exactly".
func convertDeviceRequests(spec map[string]any) {
	for _, request := range children(child(spec, "devices"), "requests") {
		exactly := map[string]any{}
		for field, value := range request {
			if field != "name" && field != "firstAvailable" {
				exactly[field] = value
				delete(request, field)
			}
		}
		if request["firstAvailable"] == nil {
			request["exactly"] = exactly
		}
	}
}

// child returns an object within an object, or nil. Unlike unstructured.NestedMap, it makes no copy.
func child(parent map[string]any, path ...string) map[string]any {
	value, _, _ := unstructured.NestedFieldNoCopy(parent, path...)
	fields, _ := value.(map[string]any)
	return fields
}

// children returns the objects in a list.
func children(parent map[string]any, field string) (all []map[string]any) {
	list, _ := parent[field].([]any)
	for _, item := range list {
		if fields, ok := item.(map[string]any); ok {
			all = append(all, fields)
		}
	}
	return all
}
