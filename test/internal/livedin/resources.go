package livedin

import (
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	namespaces = &resource{
		"/registry/namespaces/", func(o object) (string, string) { return "", Namespace(o.number) }, encodeNamespace,
	}
	nodes       = &resource{Nodes, identifyNode, encodeNode}
	nodeLeases  = &resource{"/registry/leases/", identifyNodeLease, encodeNodeLease}
	secrets     = &resource{Secrets, inSomeNamespace("credentials"), encodeSecret}
	configMaps  = &resource{ConfigMaps, inSomeNamespace("settings"), encodeConfigMap}
	widgets     = &resource{Widgets, inSomeNamespace("widget"), encodeWidget}
	definitions = &resource{
		"/registry/apiextensions.k8s.io/customresourcedefinitions/",
		func(object) (string, string) { return "", "widgets.example.io" }, encodeWidgetDefinition,
	}
)

func encodeNamespace(o object) []byte {
	namespace := corev1.Namespace{
		ObjectMeta: o.meta(),
		Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	}
	namespace.Labels = map[string]string{corev1.LabelMetadataName: namespace.Name}
	return asProtobuf("v1", "Namespace", &namespace)
}

func identifyNode(o object) (namespace, name string) { return "", nodeName(o.number) }

func nodeAddress(number int) string { return fmt.Sprintf("10.1.%d.%d", number/256, number%256) }

func encodeNode(o object) []byte {
	node := corev1.Node{
		ObjectMeta: o.meta(o.managed("kubelet", "v1", "status", `{"f:status":{"f:conditions":{},"f:images":{}}}`)),
		Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeAddress(o.number)}},
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
				LastHeartbeatTime: o.changed(), LastTransitionTime: o.created(),
			}},
		},
	}
	node.Labels = map[string]string{corev1.LabelHostname: node.Name, corev1.LabelTopologyZone: fmt.Sprint("zone-", o.number%3)}
	random := o.random("images")
	for range 50 {
		image := "registry.example.com/" + text(random, 12)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", image, noise(random, 32)), image + ":1.0"}, SizeBytes: random.Int64N(1 << 30),
		})
	}
	return asProtobuf("v1", "Node", &node)
}

func identifyNodeLease(o object) (namespace, name string) {
	return corev1.NamespaceNodeLease, nodeName(o.number)
}

func encodeNodeLease(o object) []byte {
	const fields = `{"f:metadata":{"f:ownerReferences":{}},"f:spec":{"f:holderIdentity":{},"f:leaseDurationSeconds":{},"f:renewTime":{}}}`
	name := nodeName(o.number)
	lease := coordinationv1.Lease{
		ObjectMeta: o.meta(o.managed("kubelet", "coordination.k8s.io/v1", "", fields)),
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NewMicroTime(o.changed().Time)),
		},
	}
	lease.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "v1", Kind: "Node", Name: name, UID: o.shape.object(nodes, o.number).uid()},
	}
	return asProtobuf("coordination.k8s.io/v1", "Lease", &lease)
}

// encodeSecret makes one Secret in fifty as large as a Helm release.
func encodeSecret(o object) []byte {
	size := 200 + o.random("size").IntN(3000)
	if o.number%50 == 49 {
		size *= 30
	}
	return encrypted(asProtobuf("v1", "Secret", &corev1.Secret{
		ObjectMeta: o.meta(o.managed("helm", "v1", "", `{"f:data":{".":{},"f:token":{}},"f:type":{}}`)),
		Type:       corev1.SecretTypeOpaque,
		Data:       map[string][]byte{"token": noise(o.random(fmt.Sprint("data", o.version)), size)},
	}))
}

func encodeConfigMap(o object) []byte {
	return asProtobuf("v1", "ConfigMap", &corev1.ConfigMap{
		ObjectMeta: o.meta(o.managed("argocd-controller", "v1", "", `{"f:data":{".":{},"f:settings":{}}}`)),
		Data:       map[string]string{"settings": text(o.random(fmt.Sprint("data", o.version)), int(o.shape.ConfigMapSize))},
	})
}

type widget struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Parts []widgetPart `json:"parts"`
	} `json:"spec"`
	Status struct {
		Reconciled int `json:"reconciled"`
	} `json:"status"`
}

type widgetPart struct {
	Name     string `json:"name"`
	Checksum string `json:"checksum"`
}

func encodeWidget(o object) []byte {
	w := widget{TypeMeta: metav1.TypeMeta{APIVersion: "example.io/v1", Kind: "Widget"}}
	w.Metadata = o.meta(o.managed("widget-operator", w.APIVersion, "", `{"f:spec":{".":{},"f:parts":{}},"f:status":{}}`))
	w.Metadata.Generation, w.Status.Reconciled = 1, o.version
	random := o.random("parts")
	for i := range 4 + random.IntN(24) {
		w.Spec.Parts = append(w.Spec.Parts, widgetPart{fmt.Sprint("part-", i), text(random, 40)})
	}
	return asJSON(w)
}

func encodeWidgetDefinition(o object) []byte {
	names := apiextensionsv1.CustomResourceDefinitionNames{Plural: "widgets", Singular: "widget", Kind: "Widget", ListKind: "WidgetList"}
	definition := apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: o.meta(),
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: "example.io", Names: names, Scope: apiextensionsv1.NamespaceScoped,
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
			}},
		},
		Status: apiextensionsv1.CustomResourceDefinitionStatus{AcceptedNames: names, StoredVersions: []string{"v1"}},
	}
	for _, c := range []apiextensionsv1.CustomResourceDefinitionConditionType{apiextensionsv1.NamesAccepted, apiextensionsv1.Established} {
		definition.Status.Conditions = append(definition.Status.Conditions, apiextensionsv1.CustomResourceDefinitionCondition{
			Type: c, Status: apiextensionsv1.ConditionTrue, LastTransitionTime: o.created(),
		})
	}
	return asJSON(definition)
}
