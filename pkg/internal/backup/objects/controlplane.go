package objects

import (
	"strings"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The control plane keeps some objects of kinds that users also make. None of them has an owner reference.

func configMapRules(o *object) fate {
	switch o.GetName() {
	case "kube-root-ca.crt":
		return derived
	case "extension-apiserver-authentication", "kube-apiserver-legacy-service-account-token-tracking":
		return derivedIf(o.GetNamespace() == metav1.NamespaceSystem)
	}
	return wanted
}

// priorityClassRules relies on kube-apiserver, which lets nobody else use that prefix.
func priorityClassRules(o *object) fate { return derivedIf(strings.HasPrefix(o.GetName(), "system-")) }

func trustBundleRules(o *object) fate {
	return derivedIf(strings.HasPrefix(o.GetName(), "kubernetes.io:kube-apiserver-serving:"))
}

// flowControlRules keeps a built-in configuration that a user has taken over, which is done by this annotation.
func flowControlRules(o *object) fate {
	return derivedIf(o.GetAnnotations()[flowcontrolv1.AutoUpdateAnnotationKey] == "true")
}

// apiServiceRules skips those that kube-apiserver registers for its own groups, and for those of definitions.
func apiServiceRules(o *object) fate {
	managed := o.GetLabels()["kube-aggregator.kubernetes.io/automanaged"]
	return derivedIf(managed == "onstart" || managed == "true")
}
