// Package objects turns what kube-apiserver has stored in etcd into objects that one "kubectl apply" brings back.
//
// The table in this file decides about every built-in kind. A Plan applies it to the selected keys of a backup.
package objects

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// fate says whether an object is brought back.
type fate int

const (
	// wanted objects exist only if someone makes them.
	wanted fate = iota
	// derived objects are made by Kubernetes, a kubelet or a driver, from other objects or from what is running.
	derived
	// finished objects are work that is done, and that would be done again.
	finished
	// transient objects tell of a moment that has passed, or of a process that has gone.
	transient
)

// kind is the decision about one kind of object.
type kind struct {
	// apiVersion is the one to print. It is empty where that depends on the cluster, as for a kind that is not yet stable.
	group, apiVersion, name string
	// fate holds for the whole kind, unless the rules decide for each object.
	fate  fate
	rules rules
}

// rules look at one object. They return its fate, and remove what the server set and what binds it to other objects.
type rules func(*object) fate

// typed adapts rules to the Go type of a kind's apiVersion.
func typed[T content](decide func(*object, T) fate) rules {
	return func(o *object) fate {
		if value, ok := o.content.(T); ok {
			return decide(o, value)
		}
		return wanted
	}
}

const (
	admissionGroup   = "admissionregistration.k8s.io"
	certificateGroup = "certificates.k8s.io"
	definitionGroup  = "apiextensions.k8s.io"
	flowGroup        = "flowcontrol.apiserver.k8s.io"
	networkGroup     = "networking.k8s.io"
	rbacGroup        = "rbac.authorization.k8s.io"
	resourceGroup    = "resource.k8s.io"
	storageGroup     = "storage.k8s.io"
)

// kinds lists every kind that Kubernetes 1.34 stores, in the order in which they are applied.
var kinds = []kind{
	// These hold other objects. A definition comes first, because it needs a moment to be established.
	{definitionGroup, "v1", "CustomResourceDefinition", wanted, typed(definitionRules)},
	{"", "v1", "Namespace", wanted, nil},

	// Admission, or an allocator, looks these up when an object names them.
	{networkGroup, "v1", "ServiceCIDR", wanted, serviceCIDRRules},
	{networkGroup, "v1", "IPAddress", wanted, ipAddressRules},
	{"scheduling.k8s.io", "v1", "PriorityClass", wanted, priorityClassRules},
	{"node.k8s.io", "v1", "RuntimeClass", wanted, nil},
	{storageGroup, "v1", "CSIDriver", wanted, nil},
	{storageGroup, "v1", "StorageClass", wanted, nil},
	{storageGroup, "v1", "VolumeAttributesClass", wanted, nil},
	{networkGroup, "v1", "IngressClass", wanted, nil},
	{resourceGroup, "v1", "DeviceClass", wanted, nil},
	{resourceGroup, "", "DeviceTaintRule", wanted, nil},
	{certificateGroup, "", "ClusterTrustBundle", wanted, trustBundleRules},
	{flowGroup, "v1", "PriorityLevelConfiguration", wanted, flowControlRules},
	{flowGroup, "v1", "FlowSchema", wanted, flowControlRules},

	// Only a user who may bind any role can bind one that does not exist yet.
	{rbacGroup, "v1", "ClusterRole", wanted, typed(clusterRoleRules)},
	{rbacGroup, "v1", "Role", wanted, nil},
	{rbacGroup, "v1", "ClusterRoleBinding", wanted, nil},
	{rbacGroup, "v1", "RoleBinding", wanted, nil},

	// A Pod needs these when it starts. A StatefulSet would make empty claims if it came before its own.
	{networkGroup, "v1", "NetworkPolicy", wanted, nil},
	{"", "v1", "ConfigMap", wanted, configMapRules},
	{"", "v1", "PersistentVolume", wanted, typed(volumeRules)},
	{"", "v1", "PersistentVolumeClaim", wanted, typed(claimRules)},
	{resourceGroup, "v1", "ResourceClaimTemplate", wanted, nil},
	{resourceGroup, "v1", "ResourceClaim", wanted, resourceClaimRules},
	{"", "v1", "Service", wanted, typed(serviceRules)},
	{"", "v1", "Endpoints", wanted, typed(endpointsRules)},
	{"discovery.k8s.io", "v1", "EndpointSlice", wanted, typed(endpointSliceRules)},
	// Kubernetes deletes a token Secret, and refuses a Pod, whose account does not exist.
	{"", "v1", "ServiceAccount", wanted, typed(accountRules)},
	{"", "v1", "Secret", wanted, typed(secretRules)},

	// A LimitRange must not change or refuse a Pod that is older than it, but must apply to those that controllers make.
	{"", "v1", "Pod", wanted, typed(podRules)},
	{"", "v1", "LimitRange", wanted, nil},

	// A controller adopts the objects that it finds, and would make its own if it came before them.
	{"", "v1", "PodTemplate", wanted, nil},
	{"apps", "v1", "ControllerRevision", wanted, revisionRules},
	{"", "v1", "ReplicationController", wanted, nil},
	{"apps", "v1", "ReplicaSet", wanted, replicaSetRules},
	{"apps", "v1", "Deployment", wanted, deploymentRules},
	{"apps", "v1", "StatefulSet", wanted, nil},
	{"apps", "v1", "DaemonSet", wanted, daemonSetRules},
	{"batch", "v1", "Job", wanted, typed(jobRules)},
	{"batch", "v1", "CronJob", wanted, nil},
	{"autoscaling", "", "HorizontalPodAutoscaler", wanted, autoscalerRules},
	{"policy", "v1", "PodDisruptionBudget", wanted, nil},
	{networkGroup, "v1", "Ingress", wanted, nil},

	// An operator that sees its resource before the Secret that it once generated would generate another.
	customResources,

	// These can refuse or change any object that follows them, and their own servers do not run yet.
	{"", "v1", "ResourceQuota", wanted, nil},
	{"apiregistration.k8s.io", "v1", "APIService", wanted, apiServiceRules},
	{admissionGroup, "", "MutatingAdmissionPolicy", wanted, nil},
	{admissionGroup, "v1", "ValidatingAdmissionPolicy", wanted, nil},
	{admissionGroup, "", "MutatingAdmissionPolicyBinding", wanted, nil},
	{admissionGroup, "v1", "ValidatingAdmissionPolicyBinding", wanted, nil},
	{admissionGroup, "v1", "MutatingWebhookConfiguration", wanted, nil},
	{admissionGroup, "v1", "ValidatingWebhookConfiguration", wanted, nil},

	// These describe what runs now, and whatever runs registers itself.
	{"", "v1", "Node", derived, nil},
	{storageGroup, "v1", "CSINode", derived, nil},
	{storageGroup, "v1", "CSIStorageCapacity", derived, nil},
	{storageGroup, "v1", "VolumeAttachment", derived, nil},
	{resourceGroup, "v1", "ResourceSlice", derived, nil},
	{"internal.apiserver.k8s.io", "", "StorageVersion", derived, nil},

	// A Lease would give a lock to a holder that has gone, and a request would be made again in the name of whoever applies it.
	{"", "v1", "Event", transient, nil},
	{"events.k8s.io", "v1", "Event", transient, nil},
	{"coordination.k8s.io", "v1", "Lease", transient, nil},
	{"coordination.k8s.io", "", "LeaseCandidate", transient, nil},
	{certificateGroup, "v1", "CertificateSigningRequest", transient, nil},
	{certificateGroup, "", "PodCertificateRequest", transient, nil},
	{"storagemigration.k8s.io", "", "StorageVersionMigration", transient, nil},
}

// customResources stands for every kind that the table does not name.
var customResources = kind{fate: wanted}

// placeOf returns the kind's index in the table.
func placeOf(of schema.GroupKind) int {
	if i := slices.IndexFunc(kinds, func(k kind) bool { return k.group == of.Group && k.name == of.Kind }); i >= 0 {
		return i
	}
	return slices.IndexFunc(kinds, func(k kind) bool { return k.name == customResources.name })
}
